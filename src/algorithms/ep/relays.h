#pragma once

#include "topo/grouping.h"

namespace stretto::ep {

// Picks the rank through which a token enters another node. Sources spread over a node's ranks, so
// that all of them share the work of fanning out.
class Relays {
 public:
  explicit Relays(const Grouping& nodes) : nodes_(nodes) {}

  bool same_node(Rank one, Rank other) const {
    return nodes_.group_of(one) == nodes_.group_of(other);
  }
  std::span<const Rank> node_of(Rank rank) const { return nodes_.members(nodes_.group_of(rank)); }

  Rank first_hop(Rank source, Rank destination) const {
    if (same_node(source, destination)) {
      return destination;
    }
    const std::span<const Rank> node = node_of(destination);
    return node[(nodes_.index_in_group(source) + nodes_.group_of(source)) % node.size()];
  }

 private:
  const Grouping& nodes_;
};

}  // namespace stretto::ep
