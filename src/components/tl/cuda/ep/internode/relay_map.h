// How tokens are relayed between nodes.
//
// A rank's tokens enter each other node through one rank there, its relay. A rank has one send
// queue for each remote node, and one receive queue for each rank that it relays for, in rank
// order. Queues are numbered in that order.
#pragma once

#include "components/tl/cuda/device/communicator.h"

namespace stretto::gpu {

// Where a rank is, seen from this node.
struct alignas(8) RankLocation {
  std::uint16_t node;
  std::uint16_t index;  // Within its node.
  // For a rank of another node: the index of its relay on this node, and its receive queue there.
  std::uint16_t relay;
  std::uint16_t recv_queue;
};

// The remote end of a queue.
struct alignas(4) QueueEndpoint {
  std::uint16_t peer;
  std::uint16_t peer_queue;
};

// How many ranks one rank of this node relays for, and how many of those are below this rank.
struct alignas(4) RelayedRanks {
  std::uint16_t all;
  std::uint16_t earlier;
};

// One rank's tables, which are too long for a kernel's parameters.
struct RelayTables {
  RankLocation locations[max_team_ranks];
  QueueEndpoint endpoints[2 * max_team_ranks];
  RelayedRanks relayed[max_ranks];
};

constexpr std::uint32_t send_queue_between(Rank from_node, Rank to_node) {
  return to_node - (to_node > from_node ? 1 : 0);
}

// One rank's view of all ranks' locations and of its own queues.
struct RelayMap {
  constexpr std::uint32_t send_queues() const { return nodes - 1; }
  constexpr std::uint32_t queues() const { return send_queues() + recv_queues; }
  constexpr std::uint32_t send_queue_to(Rank other) const {
    return send_queue_between(node, other);
  }
  constexpr std::uint32_t index_of_recv_queue(std::uint32_t recv_queue) const {
    return send_queues() + recv_queue;
  }

  // Only the processor that holds `tables` can call these.
  constexpr RankLocation location(Rank other) const { return tables->locations[other]; }
  constexpr QueueEndpoint endpoint(std::uint32_t queue) const { return tables->endpoints[queue]; }
  constexpr bool is_remote(Rank other) const { return location(other).node != node; }

  Rank rank;
  Rank ranks;
  Rank node;
  Rank nodes;
  std::uint32_t recv_queues;
  std::uint32_t max_recv_queues;  // Over all ranks.
  const RelayTables* tables;
};

}  // namespace stretto::gpu
