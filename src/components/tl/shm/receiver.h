#pragma once

#include "components/tl/shm/limits.h"
#include "components/tl/shm/peer_process.h"
#include "components/tl/shm/queue_ends.h"

namespace stretto::shm {

inline Error peer_failed_error() { return {UCC_ERR_IO_ERROR, "its side of the call has failed"}; }

// The receive side of a connection: the posted receives and the unexpected messages of one peer.
class Receiver : NonMovable {
 public:
  Receiver(QueueReader& in, QueueWriter& replies, PeerProcess& process, SingleCopy single_copy)
      : in_(in), replies_(replies), process_(process), single_copy_(single_copy) {}
  ~Receiver();

  bool busy() const { return !posted_.empty() || !matched_.empty() || !streaming_.empty(); }

  // Whether some message still lies in the ring, or is on loan from the peer's heap.
  bool uses_peer_memory() const { return !in_ring_.empty() || replies_.has_reservations(); }

  void receive(Transfer& transfer);
  void release_borrowed(Transfer& transfer);

  bool has_no_message() const { return unexpected_bytes_ == 0 && in_.peek() == nullptr; }

  // A fast path that needs no Transfer. Polls for the next cell while `polls_left` lasts, and
  // returns its data if it is exactly the expected message. The data stays valid until `drop_next`.
  const std::byte* peek_next(const Envelope& envelope, std::size_t bytes, int& polls_left) const {
    if (unexpected_bytes_ != 0) {
      return nullptr;
    }
    const Cell* cell = in_.peek();
    for (; cell == nullptr && polls_left > 0; --polls_left) {
      cell = in_.peek();
    }
    if (cell == nullptr || cell->header.kind != Cell::Kind::eager || cell->header.bytes != bytes ||
        cell->envelope != envelope) {
      return nullptr;
    }
    return bytes <= sizeof cell->body ? cell->body.data() : in_.peek_payload(bytes);
  }

  void drop_next() {
    if (const std::size_t bytes = in_.peek()->header.bytes; bytes > sizeof(Cell::Body)) {
      in_.take_payload(bytes);
      release_ring();
    }
    in_.pop();
  }

  void on_eager(const Cell& cell);
  void on_rts(const Cell& cell);
  void on_fragment(const Cell& cell);

  // Handles the matched RTSs, as far as there is room for the replies.
  void reply_to_matched();

  // Unblocks the writer by copying out messages that have kept the ring full since the last call.
  void evict_from_ring();

  // Drops the unexpected messages whose envelopes match.
  template <class Predicate>
  void drop_unexpected(Predicate matches) {
    Queue<PendingMessage> dropped;
    unexpected_.take_all([&](const PendingMessage& one) { return matches(one.envelope); }, dropped);
    while (PendingMessage* message = dropped.pop()) {
      count_unexpected(*message, -1);
      discard(*message);
    }
  }

  // Removes an outstanding receive. Returns false if `transfer` was not one.
  bool withdraw(Transfer& transfer);
  // Moves the outstanding receives for which `matches` is true to `withdrawn`.
  template <class Predicate>
  void withdraw_all(Predicate matches, Queue<Transfer>& withdrawn) {
    for (auto matched = std::exchange(matched_, {}); Transfer* transfer = matched.pop();) {
      const bool is_withdrawn = matches(*transfer);
      if (is_withdrawn) {
        discard(message_of(*transfer));
      }
      (is_withdrawn ? withdrawn : matched_).push(*transfer);
    }
    posted_.take_all(matches, withdrawn);
    streaming_.take_all(matches, withdrawn);
  }

 private:
  // A message that is unexpected, or that a receive has borrowed in place.
  struct PendingMessage : Pooled {
    Envelope envelope;
    std::optional<Rts> rts;
    ConstBytes data;                             // In the ring, or in `bounce_buffer`.
    std::optional<std::uint64_t> ring_position;  // Set while the message occupies ring space.
    PooledArray<std::byte> bounce_buffer;
    Transfer* borrower = nullptr;
    PendingMessage* next = nullptr;
    PendingMessage* next_in_ring = nullptr;
  };

  static PendingMessage& message_of(const Transfer& transfer) {
    return *static_cast<PendingMessage*>(transfer.wire_state);
  }

  void keep_unexpected(PendingMessage& message);
  void count_unexpected(const PendingMessage& message, int sign);
  void deliver(PendingMessage& message, Transfer& transfer);
  void reply_to_rts(Transfer& transfer, PendingMessage& message);
  bool was_withdrawn(const Transfer& transfer, const Rts& rts) const;
  bool prefers_single_copy() const;
  void move_out_of_ring(PendingMessage& message);
  void discard(PendingMessage& message);
  void release_ring() {
    in_.release_payload_before(in_ring_.empty() ? in_.payload_position()
                                                : *in_ring_.front()->ring_position);
  }

  QueueReader& in_;
  QueueWriter& replies_;
  PeerProcess& process_;
  SingleCopy single_copy_;
  MatchQueue<Transfer> posted_;
  Queue<Transfer> matched_;         // Matched with an RTS, but not yet answered.
  MatchQueue<Transfer> streaming_;  // Waiting for fragments.
  MatchQueue<PendingMessage> unexpected_;
  Queue<PendingMessage, &PendingMessage::next_in_ring> in_ring_;
  std::int64_t unexpected_bytes_ = 0;                  // Includes an overhead for each message.
  std::uint64_t oldest_at_last_eviction_ = unlimited;  // A ring position.
};

}  // namespace stretto::shm
