#include "perf/flow.h"

#include <map>

#include "config/values.h"

namespace stretto::perf {

Op op_named(std::string_view name) { return Op(find_word(name, op_names).value_or(op_count)); }

Flow flow_of(Op op) {
  using enum Movement;
  constexpr auto everyone = Rooting::none;
  constexpr auto from_root = Rooting::from_root;
  constexpr auto to_root = Rooting::to_root;
  static const std::map<Op, Flow> flows{
      // Movement, rooting, reduces, src has counts, dst has counts.
      {Op::allgather, {gather, everyone}},
      {Op::allgatherv, {gather, everyone, false, false, true}},
      {Op::allreduce, {vector, everyone, true}},
      {Op::alltoall, {exchange, everyone}},
      {Op::alltoallv, {exchange, everyone, false, true, true}},
      {Op::barrier, {none, everyone}},
      {Op::bcast, {vector, from_root}},
      {Op::fanin, {none, to_root}},
      {Op::fanout, {none, from_root}},
      {Op::gather, {gather, to_root}},
      {Op::gatherv, {gather, to_root, false, false, true}},
      {Op::reduce, {vector, to_root, true}},
      {Op::reduce_scatter, {scatter, everyone, true}},
      {Op::reduce_scatterv, {scatter, everyone, true, false, true}},
      {Op::scatter, {scatter, from_root}},
      {Op::scatterv, {scatter, from_root, false, true}},
  };
  return flows.at(op);
}

std::uint64_t Flow::input_count(const Traffic& traffic, Rank rank) const {
  if (movement == Movement::scatter || movement == Movement::exchange) {
    return traffic.sent_before(rank, traffic.ranks());
  }
  return movement == Movement::none ? 0 : traffic.count();
}

std::uint64_t Flow::output_count(const Traffic& traffic, Rank rank) const {
  std::uint64_t total = 0;
  for (const Piece& piece : output(traffic, rank, 0)) {
    total += piece.count;
  }
  return total;
}

std::vector<Piece> Flow::output(const Traffic& traffic, Rank rank, Rank root) const {
  if (movement == Movement::vector || movement == Movement::scatter) {
    return {{.count = traffic.count(),
             .offset = movement == Movement::scatter ? rank * traffic.count() : 0,
             .source = reduces ? std::nullopt : std::optional(root)}};
  }
  std::vector<Piece> pieces;
  for (Rank peer = 0; movement != Movement::none && peer < traffic.ranks(); ++peer) {
    pieces.push_back(
        {.count = traffic.count(peer, rank),
         .offset = movement == Movement::exchange ? traffic.sent_before(peer, rank) : 0,
         .source = peer});
  }
  return pieces;
}

double Flow::bus_factor(Rank ranks) const {
  const double remote_share = (ranks - 1.0) / ranks;
  if (movement != Movement::vector) {
    return remote_share;
  }
  return rooting == Rooting::none ? 2 * remote_share : 1;
}

}  // namespace stretto::perf
