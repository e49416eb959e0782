#pragma once

#include "topo/grouping.h"

namespace stretto::ep {

// The choice of the relay rank through which a token enters another node. Source ranks are spread
// over a node's ranks, so that all of those share the forwarding. Between equal nodes a relay has
// its source's index, which keeps the traffic on one rail of the network.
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
    const std::size_t first_of_node = nodes_.group_of(source) * node_of(source).size();
    return node[(first_of_node + nodes_.index_in_group(source)) % node.size()];
  }

 private:
  const Grouping& nodes_;
};

}  // namespace stretto::ep
