#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "component/context.h"
#include "components/tl/shm/connection.h"
#include "components/tl/shm/segment.h"

namespace stretto::shm {

// The Wire over shared memory, between the contexts of one node. All teams share it, so a team
// costs no shared memory.
class ShmWire final : public Wire {
 public:
  // Zero `ring_bytes` sizes each ring by the number of ranks on the node.
  ShmWire(Context& context, std::size_t ring_bytes, SingleCopy single_copy);
  ~ShmWire() override { publish_state(ContextState::closed); }

  SegmentAddress address() const;
  // Returns whether the peer's private memory can be read.
  bool connect(const Peer& peer, const SegmentAddress& address);
  void background_progress();
  // For a masked peer: frees its rings and unmaps its heap when it has exited.
  void release_once_gone(const Peer& peer) noexcept;

  // Every member of a team has connected to every other before the team sends anything.
  Connection& connection_to(const Peer& peer) { return by_peer_index_[peer.index]->connection; }

  bool send_at_once(const Peer& to, const Envelope& envelope, ConstBytes data) override {
    return connection_to(to).sender().send_at_once(envelope, data);
  }
  void send(Transfer& transfer) override;
  void receive(Transfer& transfer) override;
  void end_loan(Transfer& transfer) noexcept override {
    connection_to(*transfer.peer).receiver().release_borrowed(transfer);
  }
  void cancel(Transfer& transfer) noexcept override {
    connection_to(*transfer.peer).cancel(transfer);
  }
  void poll() override;
  std::size_t piece_bytes() const override { return piece_size; }

  bool notify(const Peer& to, const ControlMessage& control) override;
  void collect_control_messages() override;
  void scan_unexpected() override;
  void publish_leaving(bool said) noexcept override {
    publish_state(said ? ContextState::leaving : ContextState::active);
  }

 private:
  // The mappings and the connection for one peer.
  struct LocalPeer : NonMovable {
    LocalPeer(const ShmWire& wire, const Peer& peer, const SegmentAddress& address);

    ControlQueue& outgoing_control() const { return outgoing.memory().queue->control_queue; }

    std::uint64_t id;
    MappedQueue incoming;
    MappedQueue outgoing;
    PeerProcess process;
    Connection connection;
    ContextState last_seen = ContextState::unknown;
    bool awaits_release = false;
    std::deque<ControlMessage> unposted;  // Waiting for room in the control queue.
  };

  void publish_state(ContextState state) noexcept;
  void list_if_busy(Connection& connection);
  LocalPeer* find(const Peer& peer) const;
  void release_gone_peers();

  Context& context_;
  std::size_t ring_bytes_;
  SingleCopy single_copy_;
  Descriptor segment_ = create_segment();
  std::vector<std::unique_ptr<LocalPeer>> local_peers_;
  std::vector<LocalPeer*> by_peer_index_;
  Queue<Connection, &Connection::next_busy> busy_;
  std::atomic<ContextState> state_ = ContextState::active;
  double next_exit_check_ = 0;
  bool has_peers_to_release_ = false;
};

}  // namespace stretto::shm
