#pragma once

#include <deque>
#include <map>

#include "proxy/copy_batcher.h"
#include "proxy/ipc_exchange.h"
#include "proxy/route.h"

namespace stretto::proxy {

// The route within a node. It copies directly to and from a peer's mapped regions, and then writes
// signals to its control block. The peer's proxy takes no part.
class IpcRoute final : public Route {
 public:
  IpcRoute(ProxyState& state, std::map<Rank, MappedPeer> mapped_peers);

  bool submit(const fifo::Command& command, Word position) override;
  bool progress() override;
  void finish() override {}
  bool has_finished() const override {
    return pending_signals_.empty() && copies_.open_batches() == 0;
  }
  void drop(Rank peer) override;
  bool is_quiesced(Rank peer) const override;

 private:
  struct Connection {
    MappedPeer mapped;
    CopyBatcher::BatchId last_copy = 0;
    bool accessing = false;
    bool dropped = false;
  };

  // A signal or a flush that waits for the copies before it.
  struct PendingSignal {
    CopyBatcher::BatchId after;
    bool is_flush;
    Rank peer;
    std::uint32_t signal;
    Word value;  // A signal's amount, or a flush's position.
  };

  ControlBlock& control_block_of(Connection& connection) {
    return connection.mapped.control_block ? *connection.mapped.control_block
                                           : state_.control_block;
  }
  bool copy(Connection& connection, const fifo::Command& command);
  bool deliver_due_signals();

  ProxyState& state_;
  Rank rank_;
  std::map<Rank, Connection> connections_;
  CopyBatcher copies_;
  std::deque<PendingSignal> pending_signals_;
};

}  // namespace stretto::proxy
