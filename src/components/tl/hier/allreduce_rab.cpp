// Reduce, allreduce, bcast: only the leaders use the network.
#include "components/tl/hier/algorithms.h"

namespace stretto::hier {

Steps allreduce_rab(Tiers& tiers, const Call& call) {
  const Bytes result = call.dst.whole();
  co_await tiers.node.reduce(call.src.whole(), result);
  if (tiers.hierarchy.is_leader()) {
    co_await tiers.rail.allreduce(result);
    tiers.finish_average(call, result);
  }
  co_await tiers.node.bcast(result);
}

}  // namespace stretto::hier
