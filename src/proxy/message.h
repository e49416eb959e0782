// The format of the messages between proxies.
//
// A message's header lists operations, and its payload is their data, back to back. The receiver
// writes data in whatever order messages arrive. It executes the other operations in send order,
// and only after all earlier data has been written.
#pragma once

#include <algorithm>
#include <array>

#include "component/am_transport.h"
#include "proxy/control_block.h"

namespace stretto::proxy {

enum class OperationKind : std::uint8_t {
  put,
  get_response,  // A put that completes a get.
  get,
  signal,
  flush,
  flush_ack,  // Follows the responses to earlier gets.
  disconnect,
};

// One operation in a message's header.
struct Operation {
  bool has_payload() const {
    return kind == OperationKind::put || kind == OperationKind::get_response;
  }

  OperationKind kind;
  std::uint8_t sender_region = 0;
  std::uint8_t receiver_region = 0;
  std::uint8_t unused = 0;
  std::uint32_t signal = 0;
  Word sender_offset = 0;
  Word receiver_offset = 0;
  Word amount = 0;  // Bytes, what a signal adds, or the position of a flush.
};

// The fixed part of a message's header.
struct HeaderPrefix {
  Rank sender;
  std::uint32_t operation_count;  // With none, the message is an unnumbered ack.
  std::uint64_t number;           // The sequence number, from zero for each pair of ranks.
  std::uint64_t ack;              // How many of the receiver's messages the sender has processed.
};

// A message's whole header. Only the operations in use are sent.
struct MessageHeader {
  static constexpr std::size_t max_operations = 63;

  // How many operations a header holds where the network allows one of `bytes`.
  static constexpr std::size_t operations_in(std::size_t bytes) {
    const std::size_t room = bytes - std::min(bytes, sizeof(HeaderPrefix));
    return std::min(room / sizeof(Operation), max_operations);
  }

  std::span<const Operation> operations() const {
    return std::span(storage).first(prefix.operation_count);
  }
  ConstBytes bytes() const {
    return bytes_of(*this).first(sizeof prefix + operations().size_bytes());
  }

  HeaderPrefix prefix;
  std::array<Operation, max_operations> storage;
};

// The most unacknowledged messages from one rank to another.
inline constexpr std::uint64_t send_window = 64;

}  // namespace stretto::proxy
