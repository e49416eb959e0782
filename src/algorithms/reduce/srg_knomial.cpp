// A k-nomial scatter-reduce, then a gather. All ranks share the arithmetic.
#include "algorithms/collectives.h"
#include "algorithms/patterns/scatter_reduce.h"

namespace stretto {

Steps reduce_srg_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const KnomialExchange exchange(channel.rank(), channel.size(), tuning.radix, call.root);
  const bool needs_scratch = channel.rank() != call.root && !exchange.is_extra();
  const Bytes out = needs_scratch ? channel.scratch(call.src.size()) : call.dst.whole();
  const auto gather = [&channel](const KnomialGroup& group, const Partition& results) {
    if (!group.leads_to_root()) {
      return;
    }
    if (group.index != 0) {
      channel.send(group[0], results(group.index));
      return;
    }
    for (const Rank other : group.others()) {
      channel.receive(group[other], results(other));
    }
  };
  co_await scatter_reduce(channel, call.reduction, exchange, call.src.whole(), out, gather);
  co_await channel.wait();
}

}  // namespace stretto
