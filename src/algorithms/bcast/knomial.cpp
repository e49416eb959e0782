// The data descends a k-nomial tree in pieces, so that all levels, and both ends of a copy through
// shared memory, work at once.
#include "algorithms/collectives.h"
#include "algorithms/patterns/blocks.h"
#include "algorithms/patterns/tree.h"

namespace stretto {
namespace {

// Filling the pipeline is much of a short vector's time, and smaller pieces fill it sooner.
Pieces cut(const Channel& channel, ConstBytes data) {
  constexpr std::size_t short_vector = 256 * kib;
  return {data.size(),
          data.size() < short_vector ? channel.piece_bytes() / 2 : channel.piece_bytes()};
}

// Two ranks' vectors still fit the caches at a length where those of more ranks do not.
std::size_t shortest_uncached_vector(Rank ranks) {
  return ranks == 2 ? 2 * larger_than_caches : larger_than_caches;
}

Steps receive_at_leaf(Channel& channel, Rank parent, Bytes data) {
  const Pieces pieces = cut(channel, data);
  const bool bypass_caches = data.size() >= shortest_uncached_vector(channel.size());
  for (std::size_t piece = 0; piece < pieces.count(); ++piece) {
    channel.receive(parent, pieces.of(data, piece), bypass_caches);
    co_await channel.wait(pieces.is_last(piece) ? 0 : Pieces::in_flight);
  }
}

Steps pass_down(Channel& channel, Tree tree, Bytes data) {
  const Pieces pieces = cut(channel, data);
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

}  // namespace

Steps bcast_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const Tree tree = make_tree(channel, call.root, tuning.radix, tuning.sockets_for(call));
  return tree.is_leaf() ? receive_at_leaf(channel, *tree.parent, call.dst.whole())
                        : pass_down(channel, tree, call.dst.whole());
}

}  // namespace stretto
