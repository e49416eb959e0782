// Each rank collects the blocks of its subtree, and sends them to its parent together.
#include "algorithms/collectives.h"
#include "algorithms/patterns/tree.h"
#include "memory/copy.h"

namespace stretto {

Steps gather_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const KnomialTree tree(channel.rank(), channel.size(), tuning.radix, call.root);
  const Bytes own = call.src.whole();
  const RankBlocks blocks = subtree_blocks(channel, tree, own, call.dst.whole());

  tree.for_each_child([&](RankRange subtree) { blocks.receive(subtree.first, subtree); });
  copy(blocks({channel.rank(), 1}), own);
  co_await channel.arrivals();
  if (!tree.is_root()) {
    blocks.send(tree.parent(), tree.subtree());
  }
  co_await channel.wait();
}

}  // namespace stretto
