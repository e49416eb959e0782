// Where the ranks of a team that spans nodes are, as one of them sees it.
//
// A rank's tokens enter each other node through one rank there, its relay. To that rank it is a
// guest. The pair trade parcels, for which each has a dock: a rank's docks are its exits, one for
// each other node, and then its berths, one for each guest.
#pragma once

#include "components/tl/cuda/kernels/fabric.h"

namespace stretto::gpu {

struct Whereabouts {
  std::uint8_t node;
  std::uint8_t index;  // Within its node.
  // These two are for ranks of other nodes: the index of its relay here, and its berth there.
  std::uint8_t relay;
  std::uint8_t berth;
};

struct Dock {
  std::uint8_t peer;
  std::uint8_t peers_dock;
};

constexpr std::uint32_t exit_between(Rank from_node, Rank to_node) {
  return to_node - (to_node > from_node ? 1 : 0);
}

struct Geography {
  constexpr std::uint32_t exits() const { return nodes - 1; }
  constexpr std::uint32_t exit_to(Rank other) const { return exit_between(node, other); }
  constexpr std::uint32_t dock_of_berth(std::uint32_t berth) const { return exits() + berth; }
  constexpr bool is_far(Rank other) const { return of[other].node != node; }

  Rank rank;
  Rank ranks;
  Rank node;
  Rank nodes;
  std::uint32_t berths;
  std::uint32_t most_berths;  // Of any rank.
  Whereabouts of[most_ranks];
  Dock docks[2 * most_ranks];
};

}  // namespace stretto::gpu
