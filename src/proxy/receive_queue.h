#pragma once

#include <map>

#include "proxy/message.h"
#include "proxy/staging_pool.h"

namespace stretto::proxy {

// The incoming messages from one peer. It writes their payloads to the regions in any order, and
// returns their operations in send order.
class ReceiveQueue : NonMovable {
 public:
  ReceiveQueue(ProxyState& state, StagingPool& staging, Rank peer)
      : state_(state), staging_(staging), peer_(peer) {}

  // `operations` is the part of the header after the prefix.
  void add(const HeaderPrefix& prefix, ConstBytes operations,
           std::unique_ptr<ActiveMessageTransport::Payload> payload);

  bool progress();
  bool has_work() const { return !messages_.empty(); }

  // The operations of the next message, once its data and all earlier data have been written.
  std::optional<std::vector<Operation>> take_next();
  std::uint64_t taken() const { return taken_; }

  // Starts no more receives or copies.
  void drop();
  bool is_quiesced() const;

 private:
  enum class Phase : std::uint8_t { header_received, receiving, copying, written, abandoned };

  // A message whose operations have not been taken yet.
  struct Message {
    std::vector<Operation> operations;
    std::unique_ptr<ActiveMessageTransport::Payload> payload;
    Phase phase = Phase::header_received;
    AmRequestStatus status = AmRequestStatus::in_progress;
    std::byte* buffer = nullptr;
    MemoryKind memory_kind = MemoryKind::host;
    CopyBatcher::BatchId copied = 0;
  };

  void start_receive(Message& message);
  void unpack(Message& message);

  ProxyState& state_;
  StagingPool& staging_;
  Rank peer_;
  std::map<std::uint64_t, Message> messages_;  // By sequence number.
  std::uint64_t taken_ = 0;
  bool dropped_ = false;
};

}  // namespace stretto::proxy
