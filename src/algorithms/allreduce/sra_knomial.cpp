// A k-nomial scatter-reduce, then an allgather. It sends as little as a ring, in far fewer steps.
#include "algorithms/collectives.h"
#include "algorithms/patterns/scatter_reduce.h"

namespace stretto {

Steps allreduce_sra_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const KnomialExchange exchange(channel.rank(), channel.size(), tuning.radix);
  const auto allgather = [&channel](const KnomialGroup& group, const Partition& results) {
    exchange_blocks(channel, group, results);
  };
  co_await scatter_reduce(channel, call.reduction, exchange, call.src.whole(), call.dst.whole(),
                          allgather);
  share_with_extra(channel, exchange, call.dst.whole());
  co_await channel.wait();
}

}  // namespace stretto
