#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "components/tl/shm/inbox.h"
#include "components/tl/shm/link.h"
#include "core/context.h"

namespace stretto::shm {

// Messages between the contexts of one node. All teams share it, so a team costs no shared memory.
class ShmWire final : public Wire {
 public:
  // Zero `ring_bytes` sizes each ring by the number of ranks on the node.
  ShmWire(Context& context, std::size_t ring_bytes, SingleCopy single_copy);
  ~ShmWire() override { show(Presence::closed); }

  InboxAddress address() const;
  // Returns whether the peer's private memory can be read.
  bool connect(const Peer& peer, const InboxAddress& address);
  void tend();

  // Every member of a team has connected to every other before the team sends anything.
  Link& link_to(const Peer& peer) { return by_peer_index_[peer.index]->link; }

  bool send_at_once(const Peer& to, const Envelope& envelope, ConstBytes data) override {
    return link_to(to).sender().send_at_once(envelope, data);
  }
  void send(Transfer& transfer) override;
  void receive(Transfer& transfer) override;
  void end_loan(Transfer& transfer) noexcept override {
    link_to(*transfer.peer).receiver().end_loan(transfer);
  }
  void cancel(Transfer& transfer) noexcept override { link_to(*transfer.peer).cancel(transfer); }
  void poll() override;
  std::size_t piece_bytes() const override { return piece_size; }

  bool notify(const Peer& to, const ControlMessage& control) override;
  void collect_control_messages() override;
  void sift() override;
  void show_farewell(bool said) noexcept override {
    show(said ? Presence::said_farewell : Presence::at_work);
  }

 private:
  struct Neighbour : NonMovable {
    Neighbour(const ShmWire& wire, const Peer& peer, const InboxAddress& address);

    ControlQueue& own_board() const { return outgoing.memory().lane->board; }

    std::uint64_t id;
    MappedLane incoming;
    MappedLane outgoing;
    PeerProcess process;
    Link link;
    Presence last_seen = Presence::unknown;
    std::deque<ControlMessage> unposted;
  };

  void show(Presence presence) noexcept;
  void note_if_busy(Link& link);

  Context& context_;
  std::size_t ring_bytes_;
  SingleCopy single_copy_;
  Descriptor inbox_ = create_inbox();
  std::vector<std::unique_ptr<Neighbour>> neighbours_;
  std::vector<Neighbour*> by_peer_index_;
  Queue<Link, &Link::next_busy> busy_;
  std::atomic<Presence> presence_ = Presence::at_work;
  double next_exit_check_ = 0;
};

}  // namespace stretto::shm
