// Each leader waits for its node, then for the other leaders, and then releases its node.
#include "components/tl/hier/algorithms.h"

namespace stretto::hier {

Steps barrier_2step(Levels& levels, const Call& /*call*/) {
  co_await levels.node.fanin();
  if (levels.hierarchy.is_leader()) {
    co_await levels.rail.barrier();
  }
  co_await levels.node.fanout();
}

}  // namespace stretto::hier
