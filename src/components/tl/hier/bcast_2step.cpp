// The data crosses the network once for each node, and spreads inside it.
#include "components/tl/hier/algorithms.h"

namespace stretto::hier {

Steps bcast_2step(Tiers& tiers, const Call& call) {
  const Hierarchy& hierarchy = tiers.hierarchy;
  const Rank root_node = hierarchy.nodes.group_of(call.root);
  const Rank root_index = hierarchy.nodes.index_in_group(call.root);
  const Bytes data = call.dst.whole();

  // Where the root has no rail of its own, its node goes first so that the leader has the data.
  const Rank rail = hierarchy.has_equal_nodes ? root_index : 0;
  const bool node_goes_first = hierarchy.node == root_node && rail != root_index;
  if (node_goes_first) {
    co_await tiers.node.bcast(data, root_index);
  }
  if (hierarchy.index == rail) {
    co_await tiers.rail.bcast(data, root_node);
  }
  if (!node_goes_first) {
    co_await tiers.node.bcast(data, rail);
  }
}

}  // namespace stretto::hier
