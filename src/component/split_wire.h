#pragma once

#include "component/team.h"

namespace stretto {

// A wire that combines an intranode and an internode wire. It reaches other nodes through
// `network`, and this node's ranks through the best wire that they all have, usually shared memory.
// A team on one node uses only `network`, since that can only have been chosen on purpose.
class SplitWire final : public Wire {
 public:
  SplitWire(const Team& team, Wire& network)
      : node_(team.peer(team.rank()).location.node),
        network_(network),
        local_(team.nodes().count() > 1 ? best_local_wire(team, network) : network) {}

  bool send_at_once(const Peer& to, const Envelope& envelope, ConstBytes data) override {
    return wire_to(to).send_at_once(to, envelope, data);
  }
  void send(Transfer& transfer) override { wire_to(*transfer.peer).send(transfer); }
  void receive(Transfer& transfer) override { wire_to(*transfer.peer).receive(transfer); }
  void end_loan(Transfer& transfer) noexcept override {
    wire_to(*transfer.peer).end_loan(transfer);
  }
  void cancel(Transfer& transfer) noexcept override { wire_to(*transfer.peer).cancel(transfer); }

  // The network comes last, so that it is a tail call.
  void poll() override {
    if (&local_ != &network_) {
      local_.poll();
    }
    network_.poll();
  }

  // Nodes may differ in their local wires, and all ranks must use the same piece size.
  std::size_t piece_bytes() const override { return network_.piece_bytes(); }

 private:
  static Wire& best_local_wire(const Team& team, Wire& network) {
    const auto neighbours = team.nodes().members(team.nodes().group_of(team.rank()));
    Wire* local = team.best_wire_among(neighbours);
    return local != nullptr ? *local : network;
  }

  Wire& wire_to(const Peer& peer) const { return peer.location.node == node_ ? local_ : network_; }

  std::uint64_t node_;
  Wire& network_;
  Wire& local_;
};

}  // namespace stretto
