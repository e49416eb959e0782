// A k-nomial scatter-reduce, then a gather. All ranks share the folding.
#include "algorithms/collectives.h"
#include "algorithms/patterns/scatter_reduce.h"

namespace stretto {

Steps reduce_srg_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const KnomialExchange exchange(channel.rank(), channel.size(), tuning.radix, call.root);
  const bool needs_scratch = channel.rank() != call.root && !exchange.is_guest();
  const Bytes out = needs_scratch ? channel.scratch(call.src.size()) : call.dst.whole();
  const auto gather = [&channel](const Circle& circle, const Partition& results) {
    if (!circle.leads_to_origin()) {
      return;
    }
    if (circle.place != 0) {
      channel.send(circle[0], results(circle.place));
      return;
    }
    for (const Rank other : circle.others()) {
      channel.receive(circle[other], results(other));
    }
  };
  co_await scatter_reduce(channel, call.reduction, exchange, call.src.whole(), out, gather);
  co_await channel.wait();
}

}  // namespace stretto
