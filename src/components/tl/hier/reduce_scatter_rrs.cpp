// Reduce, reduce_scatter, scatter: the leaders exchange their nodes' totals. It serves
// reduce_scatterv too.
#include "components/tl/hier/algorithms.h"
#include "components/tl/hier/packing.h"

namespace stretto::hier {

Steps reduce_scatter_rrs(Tiers& tiers, const Call& call) {
  const Hierarchy& hierarchy = tiers.hierarchy;
  Packing packing(tiers, call.src, call.reduction.element_bytes(), /*may_alias=*/false);
  while (packing.advance()) {
    const Bytes result = packing.slice_of(call.dst.whole());
    packing.pack();
    co_await tiers.node.reduce(packing.all(), packing.all());
    if (hierarchy.is_leader()) {
      co_await tiers.rail.reduce_scatter(packing.by_node(), packing.by_node()[hierarchy.node]);
    }
    co_await tiers.node.scatter(packing.by_neighbour(), result);
    tiers.finish_average(call, result);
  }
}

}  // namespace stretto::hier
