// Reduce, allreduce, bcast: only the leaders use the network.
#include "components/tl/hier/algorithms.h"

namespace stretto::hier {

Steps allreduce_rab(Levels& levels, const Call& call) {
  const Bytes result = call.dst.whole();
  co_await levels.node.reduce(call.src.whole(), result);
  if (levels.hierarchy.is_leader()) {
    co_await levels.rail.allreduce(result);
    levels.finish_average(call, result);
  }
  co_await levels.node.bcast(result);
}

}  // namespace stretto::hier
