// The data descends a k-nomial tree. Where a rank has to pass it on, it travels in pieces.
#include "algorithms/collectives.h"
#include "algorithms/patterns/blocks.h"
#include "algorithms/patterns/tree.h"

namespace stretto {

Steps bcast_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const Grouping* sockets = tuning.sockets_for(call);
  const Tree tree = make_tree(channel, call.root, tuning.radix, sockets);
  const Bytes data = call.dst.whole();
  const bool has_one_level = channel.size() <= (sockets == nullptr ? tuning.radix : 2);
  const Pieces pieces(data.size(), has_one_level ? data.size() : channel.piece_bytes());

  if (tree.parent) {
    channel.receive(*tree.parent, pieces.of(data, 0));
  }
  for (std::size_t piece = 0; piece < pieces.count(); ++piece) {
    co_await channel.arrivals();
    if (tree.parent && !pieces.is_last(piece)) {
      channel.receive(*tree.parent, pieces.of(data, piece + 1));
    }
    // The farthest child has the most ranks waiting behind it.
    for (std::size_t child = tree.children.size(); child-- > 0;) {
      channel.send(tree.children[child], pieces.of(data, piece));
    }
    co_await channel.wait(pieces.is_last(piece) ? 0 : 1 + Pieces::in_flight * tree.children.size());
  }
}

}  // namespace stretto
