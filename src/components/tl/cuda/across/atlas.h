// Works out a rank's geography from the nodes of its team.
#pragma once

#include <algorithm>
#include <vector>

#include "algorithms/ep/relays.h"
#include "components/tl/cuda/across/geography.h"

namespace stretto::gpu {

class Atlas {
 public:
  Atlas(const Grouping& nodes, Rank ranks) : nodes_(nodes), relays_(nodes), guests_(ranks) {
    for (Rank home = 0; home < ranks; ++home) {
      for (Rank node = 0; node < nodes.count(); ++node) {
        if (node != nodes.group_of(home)) {
          guests_[relay_of(home, node)].push_back(home);
        }
      }
    }
  }

  Geography seen_from(Rank rank) const {
    Geography geography{.rank = rank,
                        .ranks = static_cast<Rank>(guests_.size()),
                        .node = nodes_.group_of(rank),
                        .nodes = nodes_.count(),
                        .berths = static_cast<std::uint32_t>(guests_[rank].size())};
    for (Rank other = 0; other < geography.ranks; ++other) {
      geography.of[other] = whereabouts_of(other, geography.node);
      geography.most_berths = std::max<std::size_t>(geography.most_berths, guests_[other].size());
    }
    for (Rank node = 0; node < geography.nodes; ++node) {
      if (node != geography.node) {
        geography.docks[geography.exit_to(node)] = {
            narrow(relay_of(rank, node)), narrow(geography.dock_of_berth(berth_of(rank, node)))};
      }
    }
    for (std::uint32_t berth = 0; berth < geography.berths; ++berth) {
      const Rank guest = guests_[rank][berth];
      geography.docks[geography.dock_of_berth(berth)] = {
          narrow(guest), narrow(exit_between(nodes_.group_of(guest), geography.node))};
    }
    return geography;
  }

 private:
  static std::uint8_t narrow(std::size_t number) { return static_cast<std::uint8_t>(number); }

  Rank relay_of(Rank home, Rank node) const {
    return relays_.first_hop(home, nodes_.members(node).front());
  }

  std::uint32_t berth_of(Rank home, Rank node) const {
    const std::vector<Rank>& guests = guests_[relay_of(home, node)];
    return std::find(guests.begin(), guests.end(), home) - guests.begin();
  }

  Whereabouts whereabouts_of(Rank rank, Rank seen_from_node) const {
    Whereabouts where{narrow(nodes_.group_of(rank)), narrow(nodes_.index_in_group(rank))};
    if (where.node != seen_from_node) {
      where.relay = narrow(nodes_.index_in_group(relay_of(rank, seen_from_node)));
      where.berth = narrow(berth_of(rank, seen_from_node));
    }
    return where;
  }

  const Grouping& nodes_;
  ep::Relays relays_;
  std::vector<std::vector<Rank>> guests_;  // Of each rank, by berth.
};

}  // namespace stretto::gpu
