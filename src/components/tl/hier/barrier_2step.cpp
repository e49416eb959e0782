// Each leader waits for its node, then for the other leaders, and then releases its node.
#include "components/tl/hier/algorithms.h"

namespace stretto::hier {

Steps barrier_2step(Tiers& tiers, const Call& /*call*/) {
  co_await tiers.node.fanin();
  if (tiers.hierarchy.is_leader()) {
    co_await tiers.rail.barrier();
  }
  co_await tiers.node.fanout();
}

}  // namespace stretto::hier
