// What tl/ucp sends. Everything is an active message.
//
// A short transfer is one message. A long one is offered first, and its body follows by UCX's
// rendezvous once the receiver has accepted. UCX cannot take back a rendezvous, so this keeps a
// user's buffer from it until both sides are there.
#pragma once

#include <cstring>

#include "core/wire.h"

namespace stretto::ucp {

inline constexpr unsigned active_message_id = 0;

enum class MessageKind : std::uint32_t {
  whole,
  offer,  // Its payload is an Offer.
  acceptance,
  refusal,
  body,
  withdrawal,  // In place of the body, if the sender has given up since it made the offer.
  notice,      // Its payload is a Notice. It has no number, and waits for no turn.
};

struct Header {
  Envelope envelope;
  std::uint64_t sender;  // Its Peer::id.
  // A connection counts its wholes and offers, which UCX may reorder. The count wraps. The other
  // kinds bear the number of their offer.
  std::uint32_t number;
  MessageKind kind;
};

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
