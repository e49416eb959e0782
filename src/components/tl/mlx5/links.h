#pragma once

#include <deque>

#include "components/tl/mlx5/queues.h"

namespace stretto::mlx5 {

// The way to one node. All that is posted on it arrives in order.
struct Link {
  Receipt post(Wqe& wqe) const { return queue->post(wqe, node); }
  Receipt post(Wqe&& wqe) const { return post(wqe); }

  SendQueue* queue = nullptr;
  const mlx5_wqe_av* dc = nullptr;
  Rank node = 0;
};

// A leader's queues: one to each node by RC, or a few that all nodes share by DC.
class Links : NonMovable {
 public:
  struct Address {
    Port port;
    std::uint32_t queue_number = 0;
  };

  struct Network {
    Rank nodes;
    Rank own_node;
    ibv_mtu mtu;           // The smallest of all nodes.
    std::uint64_t secret;  // The same on all nodes.
  };

  Links(const Device& device, const Settings& settings, const Network& network);

  // What `node` must pass to its own `connect`.
  Address address_for(Rank node) const;
  void connect(Rank node, const Address& address);

  bool uses_dc() const { return network_.nodes >= settings_.dc_threshold; }
  const Link& to(Rank node) const { return links_[node]; }
  // A wait holds up all that follows it, so waits have a queue of their own.
  const Link& for_waits() const { return waits_; }

  std::optional<CompletionQueue::Fault> poll() { return completions_.poll(); }
  void halt() noexcept;

 private:
  std::size_t remote_queues() const;
  SendQueue& add_queue(SendQueue::Kind kind);

  const Device& device_;
  const Settings& settings_;
  Network network_;
  CompletionQueue completions_;
  std::deque<SendQueue> queues_;
  std::optional<DcTarget> target_;
  std::deque<DcAddress> addresses_;
  std::vector<Link> links_;
  Link waits_;
};

}  // namespace stretto::mlx5
