// What tl/ucp sends. Everything is an active message.
//
// A short transfer is one message. A long one is offered first, and its body follows by UCX's
// rendezvous once the receiver has accepted. UCX cannot take back a rendezvous, so this keeps a
// user's buffer from it until both sides are there. Over TCP the body goes in fragments instead:
// see send_queue.h.
//
// Short messages cost credit, which their receiver returns once it has used them. A sender with
// none left offers them too, so that it cannot fill the memory of a slower peer.
#pragma once

#include <cstring>

#include "core/wire.h"

namespace stretto::ucp {

inline constexpr unsigned active_message_id = 0;

enum class MessageKind : std::uint8_t {
  whole,
  offer,  // Its payload is an Offer.
  acceptance,
  refusal,
  body,
  withdrawal,  // In place of the body, if the sender has given up since it made the offer.
  control,     // Its payload is a ControlMessage. It has no number, and waits for no turn.
  credit,      // Its number is the credit returned.
  fragment,    // A part of a body.
  trailer,     // Its receiver ignores it.
};

struct Header {
  Envelope envelope;
  std::uint64_t sender;  // Its Peer::id.
  // A connection counts its wholes and offers, which UCX may reorder. The count wraps. What
  // follows an offer bears its number and its envelope.
  std::uint32_t number;
  MessageKind kind : 8;
  std::uint32_t fragment : 24;  // Its place in the body.
};

inline constexpr std::size_t fragment_bytes = 128 * kib;

// What a sender starts with. It may overdraw by one message.
inline constexpr std::int64_t initial_credit = 2 * mib;

// The excess stands for the receiver's record of the message.
constexpr std::int64_t cost_of(std::size_t message_bytes) {
  return static_cast<std::int64_t>(message_bytes) + 256;
}

struct Offer {
  std::uint64_t bytes;
};

// UCX hands over bytes with no particular alignment.
template <class T>
T decode(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

}  // namespace stretto::ucp
