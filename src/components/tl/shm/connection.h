#pragma once

#include "components/tl/shm/receiver.h"
#include "components/tl/shm/sender.h"

namespace stretto::shm {

// The connection to one local peer: a queue in each direction, and the transfers in progress.
class Connection : NonMovable {
 public:
  Connection(QueueReader in, QueueWriter out, PeerProcess& process, const Heap& heap,
             SingleCopy single_copy)
      : in_(in),
        out_(out),
        process_(process),
        sender_(out_, heap),
        receiver_(in_, out_, process, single_copy) {}

  Sender& sender() { return sender_; }
  Receiver& receiver() { return receiver_; }
  bool busy() const { return receiver_.busy() || sender_.busy(); }

  // Progresses the outstanding transfers. Cells that arrive after the last transfer completes stay
  // in the queue, where the next receive finds them without buffering.
  void poll();

  // Buffers unexpected messages, and fails the transfers that the peer has cancelled.
  void background_progress();

  void fail_if_peer_has_gone();
  // Whether the peer has gone, and nothing is left to read in its ring or its heap.
  bool is_finished();
  ControlQueue& incoming_control() const { return in_.control_queue(); }
  void cancel(Transfer& transfer);

  Connection* next_busy = nullptr;
  bool listed_as_busy = false;

 private:
  bool read_cell();
  void drain();

  template <class Predicate, class End>
  void end_transfers(Predicate matches, End end);

  QueueReader in_;
  QueueWriter out_;
  PeerProcess& process_;
  Sender sender_;
  Receiver receiver_;
};

}  // namespace stretto::shm
