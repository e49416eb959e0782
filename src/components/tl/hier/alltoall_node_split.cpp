// Blocks take one of three routes. Inside a node they stay there. Between nodes, short ones are
// bundled by the leaders, and long ones go straight to their ranks. It serves alltoallv too.
#include "components/tl/hier/algorithms.h"
#include "components/tl/hier/bundles.h"
#include "components/tl/hier/packing.h"
#include "memory/copy.h"

namespace stretto::hier {
namespace {

Steps exchange_inside_node(Tiers& tiers, const Call& call) {
  const auto blocks_of_neighbours = [&](const Buffer& blocks) {
    const std::span<Bytes> picked = tiers.channel.scratch_array<Bytes>(tiers.node.size());
    for (Rank index = 0; index < picked.size(); ++index) {
      picked[index] = blocks.block(tiers.hierarchy.neighbours.ranks[index]);
    }
    return Blocks(picked);
  };
  const Blocks src = blocks_of_neighbours(call.src);
  return tiers.node.alltoall(src, call.in_place ? src : blocks_of_neighbours(call.dst),
                             call.op == Op::alltoall && tiers.hierarchy.is_in_node_order);
}

// Ranks meet in pairs, and long blocks go in pieces, so that a rank that is in place needs room for
// only one piece. Any other rank starts all of its transfers at once.
Steps exchange_long_blocks(Tiers& tiers, const Call& call) {
  const Hierarchy& hierarchy = tiers.hierarchy;
  Channel& channel = tiers.channel;
  const std::size_t limit = bundle_limit(hierarchy);
  const std::size_t piece_bytes = hierarchy.limits.scratch_bytes;
  const auto if_long = [&](Bytes block) { return block.size() > limit ? block : Bytes(); };
  const auto next_piece = [&](Bytes& rest) {
    return take_front(rest, std::min(rest.size(), piece_bytes));
  };
  Bytes spare;

  for (Rank step = 0; step < channel.size(); ++step) {
    const Rank peer = (step + channel.size() - channel.rank()) % channel.size();
    if (hierarchy.nodes.group_of(peer) == hierarchy.node) {
      continue;
    }
    Bytes unsent = if_long(call.src.block(peer));
    Bytes unfilled = if_long(call.dst.block(peer));
    while (call.in_place && !unsent.empty()) {
      spare = spare.empty() ? channel.scratch(piece_bytes) : spare;
      copy(spare, next_piece(unsent));
      const Bytes piece = next_piece(unfilled);
      channel.receive(peer, piece);
      channel.send(peer, spare.first(piece.size()));
      co_await channel.wait();
    }
    while (!unfilled.empty()) {
      channel.receive(peer, next_piece(unfilled));
    }
    while (!unsent.empty()) {
      channel.send(peer, next_piece(unsent));
    }
  }
  co_await channel.wait();
}

Steps exchange_through_node(Tiers& tiers, const Call& call) {
  co_await exchange_bundles(tiers, call);
  co_await exchange_inside_node(tiers, call);
}

}  // namespace

Steps alltoall_node_split(Tiers& tiers, const Call& call) {
  Steps direct = exchange_long_blocks(tiers, call);
  Steps local = exchange_through_node(tiers, call);
  co_await Until([&] {
    const bool direct_ended = direct.advance();
    return local.advance() && direct_ended;
  });
}

}  // namespace stretto::hier
