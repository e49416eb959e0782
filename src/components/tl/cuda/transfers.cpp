#include "components/tl/cuda/transfers.h"

#include <algorithm>

#include "base/hash.h"

namespace stretto::gpu {
namespace {

Leg leg_of(Bytes sent, Bytes received) {
  return {sent.empty() ? nullptr : sent.data(), sent.size(),
          received.empty() ? nullptr : received.data(), received.size()};
}

Leg whole_leg(const Call& call, Rank peer) {
  const bool is_root = call.group.rank == call.root;
  const bool with_root = peer == call.root;
  const Bytes none;
  switch (call.op) {
    case Op::allgather:
    case Op::allgatherv:
      return leg_of(call.src.whole(), call.dst.block(peer));
    case Op::allreduce:
      return leg_of(call.src.whole(), call.dst.whole());
    case Op::alltoall:
    case Op::alltoallv:
      return leg_of(call.src.block(peer), call.dst.block(peer));
    case Op::bcast:
      return leg_of(is_root && !with_root ? call.src.whole() : none,
                    with_root && !is_root ? call.dst.whole() : none);
    case Op::gather:
    case Op::gatherv:
      return leg_of(with_root ? call.src.whole() : none, is_root ? call.dst.block(peer) : none);
    case Op::reduce:
      return leg_of(with_root ? call.src.whole() : none, call.dst.whole());
    case Op::reduce_scatter:
    case Op::reduce_scatterv:
      return leg_of(call.src.block(peer), call.dst.whole());
    case Op::scatter:
    case Op::scatterv:
      return leg_of(is_root ? call.src.block(peer) : none, with_root ? call.dst.whole() : none);
    default:
      return {};
  }
}

// A rank that keeps no result still takes part in making it, so its legs have lengths but no `to`.
Leg sliced_leg(const Call& call, Rank peer) {
  const std::size_t total = call.src.size();
  const std::size_t slice = round_up(divide_up(total, call.group.size), line_bytes);
  const std::size_t start = std::min(total, peer * slice);
  const std::size_t bytes = std::min(slice, total - start);
  const bool is_root = call.group.rank == call.root;
  const bool gives = call.op != Op::bcast || is_root;
  const bool keeps = call.op == Op::allreduce || is_root == (call.op == Op::reduce);
  return {gives && bytes != 0 ? call.src.data() + start : nullptr, gives ? bytes : 0,
          keeps && bytes != 0 ? call.dst.data() + start : nullptr, bytes};
}

// The blocks whose lengths every rank knows, if they may differ.
const Buffer* agreed_blocks(const Call& call) {
  switch (call.op) {
    case Op::allgatherv:
      return &call.dst;
    case Op::reduce_scatterv:
      return &call.src;
    default:
      return nullptr;
  }
}

ConstBytes hull(const Transfers& transfers, const Group& group, ConstBytes (*side)(const Leg&)) {
  const std::byte* first = nullptr;
  const std::byte* last = nullptr;
  for (Rank peer = 0; peer < group.size; ++peer) {
    if (const ConstBytes block = side(transfers.legs[peer]); peer != group.rank && !block.empty()) {
      first = first == nullptr ? block.data() : std::min(first, block.data());
      last = std::max(last, block.data() + block.size());
    }
  }
  return {first, last};
}

}  // namespace

Transfers transfers_of(const Call& call, bool two_shots) {
  Transfers transfers{.is_reduction = reduces(call.op),
                      .reduce_spec = {call.reduction.type().handle(), call.reduction.op()}};
  for (Rank peer = 0; peer < call.group.size; ++peer) {
    const Leg leg = two_shots ? sliced_leg(call, peer) : whole_leg(call, peer);
    transfers.legs[peer] = leg;
    transfers.longest_block =
        std::max({transfers.longest_block, leg.sent_bytes, leg.received_bytes});
  }
  return transfers;
}

bool has_one_source(Op op) {
  return op == Op::allgather || op == Op::allgatherv || op == Op::bcast || op == Op::gather ||
         op == Op::gatherv;
}

std::uint64_t agreed_longest_block(const Call& call) {
  if (const Buffer* blocks = agreed_blocks(call)) {
    std::uint64_t longest = 0;
    for (Rank rank = 0; rank < call.group.size; ++rank) {
      longest = std::max(longest, blocks->block(rank).size());
    }
    return longest;
  }
  switch (call.op) {
    case Op::alltoallv:
    case Op::gatherv:
    case Op::scatterv:
      return unlimited;
    case Op::allgather:
    case Op::alltoall:
    case Op::gather:
    case Op::scatter:
      return call.agreed_size / call.group.size;
    default:
      return call.agreed_size;
  }
}

std::uint32_t with_counts(std::uint64_t signature, const Call& call) {
  if (const Buffer* blocks = agreed_blocks(call)) {
    for (Rank rank = 0; rank < call.group.size; ++rank) {
      signature = mix(signature, blocks->block(rank).size());
    }
  }
  return static_cast<std::uint32_t>(signature);
}

ConstBytes lent_bytes(const Transfers& transfers, const Group& group) {
  return hull(transfers, group,
              [](const Leg& leg) { return ConstBytes(leg.from, leg.sent_bytes); });
}

ConstBytes awaited_bytes(const Transfers& transfers, const Group& group) {
  return hull(transfers, group, [](const Leg& leg) {
    return ConstBytes(leg.to, leg.to != nullptr ? leg.received_bytes : 0);
  });
}

// Blocks may lie in any allocations, but one that continues or repeats the last needs no look.
void require_reachable(const Device& device, const Transfers& transfers, Rank ranks) {
  Leg last{};
  for (const Leg& leg : std::span(transfers.legs, ranks)) {
    if (leg.from != last.from && leg.from != last.from + last.sent_bytes) {
      device.require_reachable(leg.from, "the source");
    }
    if (leg.to != last.to && (last.to == nullptr || leg.to != last.to + last.received_bytes)) {
      device.require_reachable(leg.to, "the destination");
    }
    last = leg;
  }
}

}  // namespace stretto::gpu
