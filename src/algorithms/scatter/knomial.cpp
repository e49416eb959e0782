// Each rank gets the blocks of its whole subtree from its parent, and passes them to its children.
#include "algorithms/collectives.h"
#include "algorithms/patterns/tree.h"
#include "memory/copy.h"

namespace stretto {

Steps scatter_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const KnomialTree tree(channel.rank(), channel.size(), tuning.radix, call.root);
  const Bytes own = call.dst.whole();
  const RankBlocks blocks = subtree_blocks(channel, tree, own, call.src.whole());

  if (!tree.is_root()) {
    blocks.receive(tree.parent(), tree.subtree());
    co_await channel.arrivals();
  }
  tree.for_each_child([&](RankRange subtree) { blocks.send(subtree.first, subtree); });
  copy(own, blocks({channel.rank(), 1}));
  co_await channel.wait();
}

}  // namespace stretto
