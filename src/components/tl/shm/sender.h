#pragma once

#include "components/tl/shm/lane_ends.h"
#include "components/tl/shm/limits.h"
#include "memory/heap.h"

namespace stretto::shm {

// The sends to one peer. A short message is copied into the lane. A long one is offered, and the
// peer then either takes it or asks for it in fragments.
class Sender {
 public:
  Sender(LaneWriter& out, const Heap& heap) : out_(out), heap_(heap) {}

  bool busy() const { return !unsent_.empty() || !offered_.empty() || !streaming_.empty(); }

  bool send_at_once(const Envelope& envelope, ConstBytes data) {
    return unsent_.empty() && try_copy(envelope, data);
  }
  void expect_send() const { out_.expect_write(); }
  void send(Transfer& transfer);

  void on_taken(const Cell& cell);
  void on_wanted(const Cell& cell);

  // Writes what was waiting for room.
  void flush();

  // Returns whether it was an open send.
  bool withdraw(const Transfer& transfer) {
    return offered_.remove(transfer) || streaming_.remove(transfer) || unsent_.remove(transfer);
  }
  // Moves the open sends that match to `withdrawn`.
  template <class Predicate>
  void withdraw_all(Predicate matches, Queue<Transfer>& withdrawn) {
    for (Queue<Transfer>* queue : {&unsent_, &streaming_}) {
      for (auto open = std::exchange(*queue, {}); Transfer* transfer = open.pop();) {
        (matches(*transfer) ? withdrawn : *queue).push(*transfer);
      }
    }
    offered_.take_all(matches, withdrawn);
  }

 private:
  bool try_copy(const Envelope& envelope, ConstBytes data) {
    if (data.size() > sizeof(Cell::Body)) {
      return try_copy_to_ring(envelope, data);
    }
    if (!out_.has_room() || out_.reader_is_swamped()) {
      return false;
    }
    out_.write(Cell::Kind::message, envelope, data);
    return true;
  }

  // Peers read the heap where it lies, which beats a copy once that takes longer than an answer.
  bool is_short(ConstBytes data) const {
    constexpr std::size_t worth_a_round_trip = 8 * kib;
    return data.size() <= longest_unasked(out_.payload_capacity()) &&
           (data.size() < worth_a_round_trip || !heap_.locate(data));
  }

  bool try_copy_to_ring(const Envelope& envelope, ConstBytes data) {
    if (!is_short(data) || !out_.has_room(data.size()) || out_.reader_is_swamped()) {
      return false;
    }
    out_.write_with_payload(Cell::Kind::message, envelope, {}, data);
    return true;
  }

  bool try_start(Transfer& transfer);
  bool try_stream(Transfer& transfer);

  LaneWriter& out_;
  const Heap& heap_;
  Queue<Transfer> unsent_;
  MatchQueue<Transfer> offered_;
  Queue<Transfer> streaming_;
  std::uint64_t offers_made_ = 0;
};

// The token of an offer is kept in the transfer that it belongs to, at both ends.
inline std::uint64_t token_of(const Transfer& transfer) {
  return reinterpret_cast<std::uintptr_t>(transfer.wire_state);
}
inline void set_token(Transfer& transfer, std::uint64_t token) {
  transfer.wire_state = reinterpret_cast<void*>(token);
}

// For a cell whose body is a token.
inline Transfer* take_by_token(MatchQueue<Transfer>& queue, const Cell& cell) {
  std::uint64_t token = 0;
  std::memcpy(&token, cell.body.data(), sizeof token);
  return queue.take(cell.envelope,
                    [token](const Transfer& transfer) { return token_of(transfer) == token; });
}

}  // namespace stretto::shm
