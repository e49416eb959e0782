#pragma once

#include <algorithm>
#include <vector>

#include "algorithms/ep/relays.h"
#include "components/tl/cuda/ep/internode/relay_map.h"

namespace stretto::gpu {

// Builds the RelayMap of any rank from the nodes of its team.
class RelayMapBuilder {
 public:
  RelayMapBuilder(const Grouping& nodes, Rank ranks)
      : nodes_(nodes), relays_(nodes), relayed_ranks_(ranks) {
    for (Rank source_rank = 0; source_rank < ranks; ++source_rank) {
      for (Rank node = 0; node < nodes.count(); ++node) {
        if (node != nodes.group_of(source_rank)) {
          relayed_ranks_[relay_of(source_rank, node)].push_back(source_rank);
        }
      }
    }
  }

  // Fills in `tables`, to which the result points.
  RelayMap build_for(Rank rank, RelayTables& tables) const {
    RelayMap relay_map{.rank = rank,
                       .ranks = static_cast<Rank>(relayed_ranks_.size()),
                       .node = nodes_.group_of(rank),
                       .nodes = nodes_.count(),
                       .recv_queues = static_cast<std::uint32_t>(relayed_ranks_[rank].size()),
                       .tables = &tables};
    for (Rank other = 0; other < relay_map.ranks; ++other) {
      tables.locations[other] = location_of(other, relay_map.node);
      relay_map.max_recv_queues =
          std::max<std::size_t>(relay_map.max_recv_queues, relayed_ranks_[other].size());
    }
    for (const Rank relay : nodes_.members(relay_map.node)) {
      tables.relayed[nodes_.index_in_group(relay)] = {narrow(relayed_ranks_[relay].size()),
                                                      narrow(relayed_below(rank, relay))};
    }
    for (Rank node = 0; node < relay_map.nodes; ++node) {
      if (node != relay_map.node) {
        const Rank relay = relay_of(rank, node);
        tables.endpoints[relay_map.send_queue_to(node)] = {
            narrow(relay), narrow(relay_map.index_of_recv_queue(relayed_below(rank, relay)))};
      }
    }
    for (std::uint32_t recv_queue = 0; recv_queue < relay_map.recv_queues; ++recv_queue) {
      const Rank relayed_rank = relayed_ranks_[rank][recv_queue];
      tables.endpoints[relay_map.index_of_recv_queue(recv_queue)] = {
          narrow(relayed_rank),
          narrow(send_queue_between(nodes_.group_of(relayed_rank), relay_map.node))};
    }
    return relay_map;
  }

 private:
  static std::uint16_t narrow(std::size_t number) { return static_cast<std::uint16_t>(number); }

  Rank relay_of(Rank source_rank, Rank node) const {
    return relays_.first_hop(source_rank, nodes_.members(node).front());
  }

  // For a rank that `relay` relays for, this is its receive queue there.
  std::uint32_t relayed_below(Rank rank, Rank relay) const {
    return std::ranges::lower_bound(relayed_ranks_[relay], rank) - relayed_ranks_[relay].begin();
  }

  RankLocation location_of(Rank rank, Rank own_node) const {
    RankLocation where{narrow(nodes_.group_of(rank)), narrow(nodes_.index_in_group(rank))};
    if (where.node != own_node) {
      const Rank relay = relay_of(rank, own_node);
      where.relay = narrow(nodes_.index_in_group(relay));
      where.recv_queue = narrow(relayed_below(rank, relay));
    }
    return where;
  }

  const Grouping& nodes_;
  ep::Relays relays_;
  std::vector<std::vector<Rank>> relayed_ranks_;  // For each relay, in receive queue order.
};

}  // namespace stretto::gpu
