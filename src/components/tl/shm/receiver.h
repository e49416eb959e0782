#pragma once

#include "components/tl/shm/lane_ends.h"
#include "components/tl/shm/limits.h"
#include "components/tl/shm/peer_process.h"

namespace stretto::shm {

inline Error peer_gave_up() { return {UCC_ERR_IO_ERROR, "its side of the call has failed"}; }

// The receives from one peer, and what has come from it that no receive has used up.
class Receiver : NonMovable {
 public:
  Receiver(LaneReader& in, LaneWriter& answers, PeerProcess& process, SingleCopy single_copy)
      : in_(in), answers_(answers), process_(process), single_copy_(single_copy) {}
  ~Receiver();

  bool busy() const { return !posted_.empty() || !matched_.empty() || !streaming_.empty(); }

  void receive(Transfer& transfer);
  void end_loan(Transfer& transfer);

  bool is_silent() const { return unexpected_bytes_ == 0 && in_.peek() == nullptr; }

  // A shortcut that needs no Transfer. Waits for the lane's next cell while `polls_left` lasts, and
  // returns its bytes if it is just the expected message. They stay there until `drop_next`.
  const std::byte* peek_next(const Envelope& envelope, std::size_t bytes, int& polls_left) const {
    if (unexpected_bytes_ != 0) {
      return nullptr;
    }
    const Cell* cell = in_.peek();
    for (; cell == nullptr && polls_left > 0; --polls_left) {
      cell = in_.peek();
    }
    if (cell == nullptr || cell->label.kind != Cell::Kind::message || cell->label.bytes != bytes ||
        cell->envelope != envelope) {
      return nullptr;
    }
    return bytes <= sizeof cell->body ? cell->body.data() : in_.peek_payload(bytes);
  }

  void drop_next() {
    if (const std::size_t bytes = in_.peek()->label.bytes; bytes > sizeof(Cell::Body)) {
      in_.take_payload(bytes);
      release_ring();
    }
    in_.pop();
  }

  void on_message(const Cell& cell);
  void on_offer(const Cell& cell);
  void on_fragment(const Cell& cell);

  // Acts on the matched offers, as far as there is room for the answers.
  void serve_offers();

  // Copies out what has lain in a full ring since the last call, so that the peer can go on.
  void relieve_ring();

  // Drops the messages that no receive has asked for, if their envelopes match.
  template <class Predicate>
  void drop_unexpected(Predicate matches) {
    Queue<Arrival> dropped;
    unexpected_.take_all([&](const Arrival& one) { return matches(one.envelope); }, dropped);
    while (Arrival* arrival = dropped.pop()) {
      count_unexpected(*arrival, -1);
      discard(*arrival);
    }
  }

  // Returns whether it was an open receive.
  bool withdraw(Transfer& transfer);
  // Moves the open receives that match to `withdrawn`.
  template <class Predicate>
  void withdraw_all(Predicate matches, Queue<Transfer>& withdrawn) {
    for (auto matched = std::exchange(matched_, {}); Transfer* transfer = matched.pop();) {
      const bool is_withdrawn = matches(*transfer);
      if (is_withdrawn) {
        discard(arrival_of(*transfer));
      }
      (is_withdrawn ? withdrawn : matched_).push(*transfer);
    }
    posted_.take_all(matches, withdrawn);
    streaming_.take_all(matches, withdrawn);
  }

 private:
  // A message that waits for its receive, or is on loan to one.
  struct Arrival : Pooled {
    Envelope envelope;
    std::optional<Offer> offer;
    ConstBytes data;                             // In the ring, or in `own_copy`.
    std::optional<std::uint64_t> ring_position;  // Set while it keeps the ring from being reused.
    PooledArray<std::byte> own_copy;
    Transfer* borrower = nullptr;
    Arrival* next = nullptr;
    Arrival* next_in_ring = nullptr;
  };

  static Arrival& arrival_of(const Transfer& transfer) {
    return *static_cast<Arrival*>(transfer.wire_state);
  }

  void keep_unexpected(Arrival& arrival);
  void count_unexpected(const Arrival& arrival, int sign);
  void deliver(Arrival& arrival, Transfer& transfer);
  void serve(Transfer& transfer, Arrival& arrival);
  bool was_withdrawn(const Transfer& transfer, const Offer& offer) const;
  bool prefers_single_copy() const;
  void move_out_of_ring(Arrival& arrival);
  void discard(Arrival& arrival);
  void release_ring() {
    in_.release_payload_before(in_ring_.empty() ? in_.payload_position()
                                                : *in_ring_.front()->ring_position);
  }

  LaneReader& in_;
  LaneWriter& answers_;
  PeerProcess& process_;
  SingleCopy single_copy_;
  MatchQueue<Transfer> posted_;
  Queue<Transfer> matched_;         // With an offer that has not been answered.
  MatchQueue<Transfer> streaming_;  // Waiting for fragments.
  MatchQueue<Arrival> unexpected_;
  Queue<Arrival, &Arrival::next_in_ring> in_ring_;
  std::int64_t unexpected_bytes_ = 0;  // Each arrival counts for some.
  std::uint64_t oldest_when_last_relieved_ = unlimited;
};

}  // namespace stretto::shm
