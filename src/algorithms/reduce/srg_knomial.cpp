// Scatter-reduce, then gather. Each round of a k-nomial exchange leaves a rank with a smaller block
// to reduce, and the same rounds in reverse collect the results at the root.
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
  if (circle.leads_to_origin() && circle.place != 0) {
    channel.send(circle[0], block);
  } else if (circle.leads_to_origin()) {
    for (const Rank other : circle.others()) {
      channel.receive(circle[other], results(other));
    }
  }
  co_await channel.wait();
}

}  // namespace

Steps reduce_srg_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const KnomialExchange exchange(channel.rank(), channel.size(), tuning.radix, call.root);
  const bool needs_scratch = channel.rank() != call.root && !exchange.is_guest();
  const Bytes result = needs_scratch ? channel.scratch(call.src.size()) : call.dst.whole();
  Bytes own = call.src.whole();
  if (exchange.is_guest() || exchange.has_guest()) {
    co_await reduce_pair(channel, call.reduction, exchange, own, result);
    own = result;
  }
  if (!exchange.is_guest()) {
    co_await reduce_from_round(channel, call.reduction, exchange, 0, own, result);
  }
}

}  // namespace stretto
