// Other nodes reduce to their leaders, and those to the leader of the root's node. It brings their
// total into its own node's reduction, which ends at the root.
#include "components/tl/hier/algorithms.h"
#include "components/tl/hier/packing.h"

namespace stretto::hier {

Steps reduce_2step(Levels& levels, const Call& call) {
  const Hierarchy& hierarchy = levels.hierarchy;
  const Rank root_node = hierarchy.nodes.group_of(call.root);
  const Rank root_local_rank = hierarchy.nodes.index_in_group(call.root);
  const bool is_root = call.group.rank == call.root;
  const std::size_t unit = call.reduction.element_bytes();
  const std::size_t rounds = rounds_for(call.src.size(), hierarchy.limits);
  const bool needs_scratch = hierarchy.is_leader() && !is_root;
  const Bytes scratch =
      levels.channel.scratch(needs_scratch ? slice(call.src.whole(), 0, rounds, unit).size() : 0);

  for (std::size_t round = 0; round < rounds; ++round) {
    const Bytes mine = slice(call.src.whole(), round, rounds, unit);
    const Bytes result = is_root ? slice(call.dst.whole(), round, rounds, unit) : Bytes();
    const Bytes partial = needs_scratch ? scratch.first(mine.size()) : result;
    if (hierarchy.node != root_node) {
      co_await levels.node.reduce(mine, partial);
      if (hierarchy.is_leader()) {
        co_await levels.rail.reduce(partial, Bytes(), root_node);
      }
    } else if (hierarchy.is_leader()) {
      co_await levels.rail.reduce(mine, partial, root_node);
      co_await levels.node.reduce(partial, result, root_local_rank);
    } else {
      co_await levels.node.reduce(mine, result, root_local_rank);
    }
    levels.finish_average(call, result);
  }
}

}  // namespace stretto::hier
