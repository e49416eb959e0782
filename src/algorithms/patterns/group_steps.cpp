#include "algorithms/patterns/group_steps.h"

namespace stretto {
namespace {

Steps reduce_pieces(Channel& channel, const Reduction& reduction, KnomialGroup group, Bytes own,
                    Bytes out, bool completes_result) {
  const Pieces pieces(own.size(), channel.piece_bytes(), reduction.element_bytes());
  ReduceOperands operands(channel, reduction, group.size);
  for (std::size_t piece = 0; piece < pieces.count(); ++piece) {
    operands.collect(group, pieces.of(own, piece));
    co_await channel.arrivals();
    operands.reduce(pieces.of(out, piece), completes_result);
  }
}

}  // namespace

Steps send_pieces(Channel& channel, const Reduction& reduction, Rank to, Bytes own) {
  const Pieces pieces(own.size(), channel.piece_bytes(), reduction.element_bytes());
  for (std::size_t piece = 0; piece < pieces.count(); ++piece) {
    channel.send(to, pieces.of(own, piece));
    co_await channel.wait(pieces.is_last(piece) ? 0 : Pieces::in_flight);
  }
}

Steps reduce_to(Channel& channel, const Reduction& reduction, const KnomialGroup& group, Rank root,
                Bytes own, Bytes out, bool completes_result) {
  return group.index == root ? reduce_pieces(channel, reduction, group, own, out, completes_result)
                             : send_pieces(channel, reduction, group[root], own);
}

}  // namespace stretto
