#pragma once

#include "components/tl/shm/receiver.h"
#include "components/tl/shm/sender.h"

namespace stretto::shm {

// Everything in flight between this context and one local peer.
class Link : NonMovable {
 public:
  Link(LaneReader in, LaneWriter out, PeerProcess& process, const Heap& heap,
       SingleCopy single_copy)
      : in_(in),
        out_(out),
        process_(process),
        sender_(out_, heap),
        receiver_(in_, out_, process, single_copy) {}

  Sender& sender() { return sender_; }
  Receiver& receiver() { return receiver_; }
  bool busy() const { return receiver_.busy() || sender_.busy(); }

  // Advances the open transfers. Cells that come after the last of them has ended stay in the lane,
  // where the receive that is about to be posted finds them without a detour.
  void poll();

  // Takes in what nobody waits for, and fails the transfers that the peer has given up.
  void tend();

  void fail_if_peer_has_gone();
  ControlQueue& peers_board() const { return in_.board(); }
  void cancel(Transfer& transfer);

  Link* next_busy = nullptr;
  bool listed_as_busy = false;

 private:
  bool read_cell();
  void drain();

  template <class Predicate, class End>
  void end_transfers(Predicate matches, End end);

  LaneReader in_;
  LaneWriter out_;
  PeerProcess& process_;
  Sender sender_;
  Receiver receiver_;
};

}  // namespace stretto::shm
