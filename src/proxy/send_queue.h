#pragma once

#include <deque>

#include "proxy/message.h"
#include "proxy/staging_pool.h"

namespace stretto::proxy {

// The outgoing operations for one peer, which it packs into messages and sends. Long puts are
// split, and short ones share a message. Several are in flight, so staging overlaps with sending.
class SendQueue : NonMovable {
 public:
  SendQueue(ProxyState& state, ActiveMessageTransport& am_transport, StagingPool& staging,
            Rank peer, std::size_t max_operations)
      : state_(state),
        am_transport_(am_transport),
        staging_(staging),
        peer_(peer),
        max_operations_(max_operations) {}

  void add(const Operation& operation);
  std::size_t backlog() const { return waiting_.size(); }

  // The peer has processed that many of this rank's messages.
  void on_ack(std::uint64_t messages) { acked_ = std::max(acked_, messages); }
  // Acknowledges that many of the peer's messages. The ack is piggybacked on the next message, or
  // sent alone if it is urgent or overdue.
  void queue_ack(std::uint64_t messages, bool urgent);

  bool progress();
  bool has_work() const { return !waiting_.empty() || !messages_.empty() || ack_is_due_; }
  bool is_fully_acked() const { return waiting_.empty() && acked_ == packed_; }

  // Sends only acks from now on.
  void drop();
  bool is_quiesced() const { return messages_.empty(); }

 private:
  struct Message {
    MessageHeader header;
    ConstBytes payload;
    MemoryKind kind = MemoryKind::host;
    std::byte* buffer = nullptr;
    CopyBatcher::BatchId staged = 0;
    std::optional<AmRequestStatus> status;  // Set once it is sent.
  };

  bool is_zero_copy(const Operation& operation) const;
  bool can_pack() const;
  void pack();
  bool pack_bytes(Message& message);
  Operation take_piece(std::size_t max_bytes);
  bool send_staged();
  bool send_ack();
  bool clear_sent();

  ProxyState& state_;
  ActiveMessageTransport& am_transport_;
  StagingPool& staging_;
  Rank peer_;
  std::size_t max_operations_;  // In one message.
  std::deque<Operation> waiting_;
  std::deque<Message> messages_;
  std::uint64_t packed_ = 0;       // Messages packed, which is the next sequence number.
  std::uint64_t acked_ = 0;        // Messages that the peer has acknowledged.
  std::uint64_t ack_pending_ = 0;  // The count that the next ack will carry.
  std::uint64_t ack_sent_ = 0;
  bool ack_is_due_ = false;
  HeaderPrefix ack_{};
  AmRequestStatus ack_status_ = AmRequestStatus::done;
  bool dropped_ = false;
};

}  // namespace stretto::proxy
