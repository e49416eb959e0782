// Pieces move up a k-nomial tree. A rank reduces its children's with its own, and sends one on.
#include "algorithms/collectives.h"
#include "algorithms/patterns/group_steps.h"
#include "algorithms/patterns/tree.h"

namespace stretto {
namespace {

Steps reduce_subtree(Channel& channel, const Call& call, Tree tree) {
  const Pieces pieces(call.src.size(), channel.piece_bytes(), call.reduction.element_bytes());
  // Two spare buffers take turns: one is sent while the other is reduced.
  const Partition spares(tree.parent ? channel.scratch(2 * pieces.bytes()) : Bytes(), 2);
  ReduceOperands operands(channel, call.reduction, tree.children.size() + 1);
  for (std::size_t piece = 0; piece < pieces.count(); ++piece) {
    const Bytes own = pieces.of(call.src.whole(), piece);
    operands.add(own);
    for (const Rank child : tree.children) {
      operands.borrow(child, own.size());
    }
    co_await channel.arrivals();
    if (tree.parent) {
      const Bytes partial = spares(piece % 2).first(own.size());
      operands.reduce(partial, /*completes_result=*/false);
      co_await channel.wait();
      channel.send(*tree.parent, partial);
    } else {
      operands.reduce(pieces.of(call.dst.whole(), piece), /*completes_result=*/true);
    }
  }
  co_await channel.wait();
}

}  // namespace

Steps reduce_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const Tree tree = make_tree(channel, call.root, tuning.radix, tuning.sockets_for(call));
  return tree.is_leaf() ? send_pieces(channel, call.reduction, *tree.parent, call.src.whole())
                        : reduce_subtree(channel, call, tree);
}

}  // namespace stretto
