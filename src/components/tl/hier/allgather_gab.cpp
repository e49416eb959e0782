// Gather, allgather, bcast: the leaders exchange their nodes' blocks. It serves allgatherv too.
#include "components/tl/hier/algorithms.h"
#include "components/tl/hier/packing.h"

namespace stretto::hier {

Steps allgather_gab(Tiers& tiers, const Call& call) {
  // Ranks may lay out an allgatherv differently, and must still agree on the number of rounds.
  Packing packing(tiers, call.dst, 1, /*may_alias=*/call.op == Op::allgather);
  while (packing.advance()) {
    co_await tiers.node.gather(packing.slice_of(call.src.whole()), packing.by_neighbour());
    if (tiers.hierarchy.is_leader()) {
      co_await tiers.rail.allgather(packing.by_node());
    }
    co_await tiers.node.bcast(packing.all());
    packing.unpack();
  }
}

}  // namespace stretto::hier
