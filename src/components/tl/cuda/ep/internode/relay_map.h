// How tokens are relayed between nodes.
//
// A rank's tokens enter each other node through one rank there, its relay. A rank has one send
// queue for each remote node, and one receive queue for each rank that it relays for. Queues are
// numbered in that order.
#pragma once

#include "components/tl/cuda/device/communicator.h"

namespace stretto::gpu {

// Where a rank is, seen from this node.
struct RankLocation {
  std::uint8_t node;
  std::uint8_t index;  // Within its node.
  // For a rank of another node: the index of its relay on this node, and its receive queue there.
  std::uint8_t relay;
  std::uint8_t recv_queue;
};

// The remote end of a queue.
struct QueueEndpoint {
  std::uint8_t peer;
  std::uint8_t peer_queue;
};

constexpr std::uint32_t send_queue_between(Rank from_node, Rank to_node) {
  return to_node - (to_node > from_node ? 1 : 0);
}

// One rank's table of all ranks' locations and of its own queues.
struct RelayMap {
  constexpr std::uint32_t send_queues() const { return nodes - 1; }
  constexpr std::uint32_t send_queue_to(Rank other) const {
    return send_queue_between(node, other);
  }
  constexpr std::uint32_t index_of_recv_queue(std::uint32_t recv_queue) const {
    return send_queues() + recv_queue;
  }
  constexpr bool is_remote(Rank other) const { return locations[other].node != node; }

  Rank rank;
  Rank ranks;
  Rank node;
  Rank nodes;
  std::uint32_t recv_queues;
  std::uint32_t max_recv_queues;  // Over all ranks.
  RankLocation locations[max_ranks];
  QueueEndpoint endpoints[2 * max_ranks];
};

}  // namespace stretto::gpu
