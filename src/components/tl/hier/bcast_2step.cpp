// The data crosses the network once for each node, and spreads inside it.
#include "components/tl/hier/algorithms.h"

namespace stretto::hier {

Steps bcast_2step(Levels& levels, const Call& call) {
  const Hierarchy& hierarchy = levels.hierarchy;
  const Rank root_node = hierarchy.nodes.group_of(call.root);
  const Rank root_local_rank = hierarchy.nodes.index_in_group(call.root);
  const Bytes data = call.dst.whole();

  // Where the root has no rail of its own, its node goes first so that the leader has the data.
  const Rank rail = hierarchy.has_equal_nodes ? root_local_rank : 0;
  const bool node_goes_first = hierarchy.node == root_node && rail != root_local_rank;
  if (node_goes_first) {
    co_await levels.node.bcast(data, root_local_rank);
  }
  if (hierarchy.local_rank == rail) {
    co_await levels.rail.bcast(data, root_node);
  }
  if (!node_goes_first) {
    co_await levels.node.bcast(data, rail);
  }
}

}  // namespace stretto::hier
