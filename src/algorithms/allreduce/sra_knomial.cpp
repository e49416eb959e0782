// Scatter-reduce, then allgather. Each round of a k-nomial exchange leaves a rank with a smaller
// block to reduce, and the same rounds in reverse spread the results.
#include "algorithms/collectives.h"
#include "algorithms/patterns/circle_steps.h"

namespace stretto {
namespace {

Steps reduce_from_round(Channel& channel, const Reduction& reduction,
                        const KnomialExchange& exchange, Rank round, Bytes own, Bytes out) {
  const Circle circle = exchange.circle(round);
  const Partition terms(own, circle.size, reduction.element_bytes());
  const Partition results(out, circle.size, reduction.element_bytes());
  const Bytes block = results(circle.place);
  const bool is_last = round + 1 == exchange.rounds();

  co_await reduce_blocks(channel, reduction, circle, terms, block, is_last);
  if (!is_last) {
    co_await reduce_from_round(channel, reduction, exchange, round + 1, block, block);
  }
  trade_blocks(channel, circle, results);
  co_await channel.arrivals();
}

}  // namespace

Steps allreduce_sra_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const KnomialExchange exchange(channel.rank(), channel.size(), tuning.radix);
  const Bytes result = call.dst.whole();
  Bytes own = call.src.whole();
  if (exchange.is_guest() || exchange.has_guest()) {
    co_await reduce_pair(channel, call.reduction, exchange, own, result);
    own = result;
  }
  if (!exchange.is_guest()) {
    co_await reduce_from_round(channel, call.reduction, exchange, 0, own, result);
  }
  share_with_guest(channel, exchange, result);
  co_await channel.wait();
}

}  // namespace stretto
