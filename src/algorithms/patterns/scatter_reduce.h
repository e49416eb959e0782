// Each round of a k-nomial exchange leaves a rank with a smaller block to reduce. The same rounds
// in reverse then bring the results together: `collect(circle, results)` starts a round's
// transfers, once the member at each place has that block of `results`.
#pragma once

#include "algorithms/patterns/circle_steps.h"

namespace stretto {

template <class Collect>
Steps scatter_reduce_from_round(Channel& channel, const Reduction& reduction,
                                const KnomialExchange& exchange, Rank round, Bytes own, Bytes out,
                                Collect collect) {
  const Circle circle = exchange.circle(round);
  const Partition terms(own, circle.size, reduction.element_bytes());
  const Partition results(out, circle.size, reduction.element_bytes());
  const Bytes block = results(circle.place);
  const bool is_last = round + 1 == exchange.rounds();

  co_await reduce_blocks(channel, reduction, circle, terms, block, is_last);
  if (!is_last) {
    co_await scatter_reduce_from_round(channel, reduction, exchange, round + 1, block, block,
                                       collect);
  }
  collect(circle, results);
  co_await channel.arrivals();
}

// A guest only hands in its vector. Sends may still be open at the end.
template <class Collect>
Steps scatter_reduce(Channel& channel, const Reduction& reduction, const KnomialExchange& exchange,
                     Bytes own, Bytes out, Collect collect) {
  if (exchange.is_guest() || exchange.has_guest()) {
    co_await reduce_pair(channel, reduction, exchange, own, out);
    own = out;
  }
  if (!exchange.is_guest()) {
    co_await scatter_reduce_from_round(channel, reduction, exchange, 0, own, out, collect);
  }
}

}  // namespace stretto
