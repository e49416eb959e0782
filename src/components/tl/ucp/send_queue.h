#pragma once

#include "components/tl/ucp/protocol.h"

namespace stretto::ucp {

class Endpoint;

// What waits to be written to a TCP connection, or to any new one. UCX gets one segment at a time,
// when it has room.
//
// Its own protocols for long messages are not safe over TCP: if the peer dies, a zero-copy send is
// completed twice, and the handshake before a rendezvous fails assertions in older releases. Nor
// can they be cancelled, as everything here can.
class SendQueue : NonMovable {
 public:
  // UCX keeps the part of a segment that the socket has no room for, and writes it during a later
  // progress. So a longer send than this ends only once UCX has taken a trailer behind it.
  static constexpr std::size_t longest_without_trailer = 8 * kib;
  // A trailer costs as much as a message. It is spared for as many bytes as a new socket has room
  // for, counted from when the peer was last heard and so was reading.
  static constexpr std::size_t socket_room = 32 * kib;

  ~SendQueue();

  bool empty() const { return messages_.empty() && bodies_.empty(); }

  // `payload` is copied if there is no transfer. That of a `fragment` is a whole body.
  void push(const Header& header, ConstBytes payload, Transfer* transfer);
  void advance(Endpoint& endpoint);
  void note_arrival() { unanswered_bytes_ = 0; }

  // Lets go of the transfer, if it is here. If this throws, nothing more may be sent.
  void withdraw(const Transfer& transfer);
  // Empties the queue of a connection that has failed, and ends the transfers.
  void abandon(std::string_view reason);

 private:
  struct Entry : Pooled {
    void copy_aside();

    Header header;
    ConstBytes rest;
    Transfer* transfer;
    bool needs_trailer;
    PooledArray<std::byte> own_payload = {};
    Entry* next = nullptr;
  };

  static bool send_next(Endpoint& endpoint, Queue<Entry>& entries);

  Queue<Entry> messages_;  // They overtake bodies.
  Queue<Entry> bodies_;
  std::size_t unanswered_bytes_ = 0;
};

}  // namespace stretto::ucp
