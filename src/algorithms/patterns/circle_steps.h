// What the members of a circle can do together. The k-nomial algorithms chain these over the rounds
// of an exchange, and the direct ones run one of them on the circle of all ranks.
#pragma once

#include "algorithms/patterns/blocks.h"
#include "algorithms/patterns/terms.h"

namespace stretto {

inline Circle everyone(const Channel& channel) {
  return Circle::of_all(channel.rank(), channel.size());
}

inline void send_to_others(Channel& channel, const Circle& circle, ConstBytes data) {
  for (const Rank other : circle.others()) {
    channel.send(circle[other], data);
  }
}

// Starts an allgather: the member at each place has that block, and gets the others.
template <class BlockOf>
void trade_blocks(Channel& channel, const Circle& circle, const BlockOf& block_of) {
  send_to_others(channel, circle, block_of(circle.place));
  for (const Rank other : circle.others()) {
    channel.receive(circle[other], block_of(other));
  }
}

// A reduce-scatter: folds the members' blocks for this rank's place into `out`, which may be this
// rank's own such block.
template <class BlockOf>
Steps reduce_blocks(Channel& channel, const Reduction& reduction, Circle circle, BlockOf block_of,
                    Bytes out, bool completes_result) {
  const Pieces pieces(longest_block(circle.size, block_of), channel.piece_bytes(),
                      reduction.element_bytes());
  Terms terms(channel, reduction, circle.size);
  for (std::size_t piece = 0; piece < pieces.count(); ++piece) {
    for (const Rank other : circle.others()) {
      if (const Bytes block = block_of(other); pieces.has(block, piece)) {
        channel.send(circle[other], pieces.of(block, piece));
      }
    }
    if (pieces.has(out, piece)) {
      terms.collect(circle, pieces.of(block_of(circle.place), piece));
      co_await channel.arrivals();
      terms.reduce(pieces.of(out, piece), completes_result);
    }
    co_await channel.wait(pieces.is_last(piece) ? 0 : circle.size);
  }
}

// Sends a vector in the pieces in which its receiver folds it.
Steps send_pieces(Channel& channel, const Reduction& reduction, Rank to, Bytes own);

// A reduce: folds the members' vectors into `out` on the member at place `root`.
Steps reduce_to(Channel& channel, const Reduction& reduction, const Circle& circle, Rank root,
                Bytes own, Bytes out, bool completes_result);

// The step before a reducing exchange. A host folds its guest's vector with its own into `out`.
inline Steps reduce_pair(Channel& channel, const Reduction& reduction,
                         const KnomialExchange& exchange, Bytes own, Bytes out) {
  return reduce_to(channel, reduction, exchange.pair(), 0, own, out, /*completes_result=*/false);
}

// Starts the step after an exchange, in which a host hands the result to its guest.
inline void share_with_guest(Channel& channel, const KnomialExchange& exchange, Bytes result) {
  if (exchange.has_guest()) {
    channel.send(exchange.partner(), result);
  } else if (exchange.is_guest()) {
    channel.receive(exchange.partner(), result);
  }
}

}  // namespace stretto
