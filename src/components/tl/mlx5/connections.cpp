#include "components/tl/mlx5/connections.h"

#include <algorithm>

namespace stretto::mlx5 {

using Kind = SendQueue::Kind;

Connections::Connections(const Device& device, const Settings& settings, const Network& network)
    : device_(device),
      settings_(settings),
      network_(network),
      completions_(device, remote_queues() + 2),
      connections_(network.nodes) {
  const Rank own = network.own_node;
  for (std::size_t queue = 0; queue < remote_queues(); ++queue) {
    add_queue(uses_dc() ? Kind::dc : Kind::rc);
  }
  for (Rank step = 1; step < network.nodes; ++step) {
    const Rank node = (own + step) % network.nodes;
    connections_[node] = {.queue = &queues_[(step - 1) % remote_queues()], .node = node};
  }
  connections_[own] = {.queue = &add_queue(Kind::loopback), .node = own};
  waits_ = {.queue = &add_queue(Kind::loopback), .node = own};
  if (uses_dc()) {
    target_.emplace(device, completions_, settings, network.mtu, network.secret);
  }
}

std::size_t Connections::remote_queues() const {
  const std::size_t peers = network_.nodes - 1;
  return uses_dc() ? std::min(peers, settings_.dc_initiators) : peers;
}

SendQueue& Connections::add_queue(Kind kind) {
  return queues_.emplace_back(device_, completions_, settings_, kind, network_.mtu);
}

Connections::Address Connections::address_for(Rank node) const {
  return {device_.port, target_ ? target_->number() : connections_[node].queue->number()};
}

void Connections::connect(Rank node, const Address& address) {
  if (uses_dc()) {
    addresses_.emplace_back(device_, settings_, address.port, address.queue_number,
                            network_.secret);
    connections_[node].dc = addresses_.back().segment();
  } else {
    connections_[node].queue->connect(address.port, address.queue_number);
  }
}

void Connections::halt() noexcept {
  for (SendQueue& queue : queues_) {
    queue.halt();
  }
  target_.reset();
}

}  // namespace stretto::mlx5
