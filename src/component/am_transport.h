// The network interface of a proxy thread.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "memory/kind.h"

namespace stretto {

// The state of one active-message send or receive, which its owner polls. A failure is also
// reported through ActiveMessageTransport::Handler::on_unreachable.
enum class AmRequestStatus : std::uint8_t { in_progress, done, failed };

// A transport for active messages: each has a header and a payload, and needs no posted receive.
// Messages may arrive in any order.
//
// It shares nothing with the context that opened it, and one thread at a time may use it. Once it
// is destroyed, it touches no buffer.
class STRETTO_EXPORT ActiveMessageTransport : NonMovable {
 public:
  // A shorter payload in host memory is sent eagerly, and must be received into host memory.
  static constexpr std::size_t rendezvous_threshold = 32 * kib;

  // The payload of an incoming message, which may still be at the sender. Destroying it discards
  // the data.
  class Payload : NonMovable {
   public:
    virtual ~Payload() = default;
    // `to` must be as long as the payload. This object may be destroyed after the call.
    virtual void receive_into(Bytes to, MemoryKind kind, AmRequestStatus& request_status) = 0;
  };

  // The callbacks for incoming messages and errors. They run inside `poll`.
  class Handler {
   public:
    // `header` is valid only during the call. `payload` is null if the message has none.
    virtual void on_message(ConstBytes header, std::unique_ptr<Payload> payload) = 0;
    virtual void on_unreachable(Rank peer, std::string_view reason) = 0;

   protected:
    ~Handler() = default;
  };

  virtual ~ActiveMessageTransport() = default;

  virtual std::vector<std::byte> address() const = 0;

  // Registers a range for as long as the transport lasts. Host memory can carry payloads even if
  // this fails. For GPU memory it fails unless the NICs reach it, with UCC_ERR_NOT_SUPPORTED if
  // there is no RDMA at all.
  virtual void register_memory(Bytes range, MemoryKind kind) = 0;

  // Must be called before any function below.
  virtual void set_handler(Handler& handler) = 0;
  virtual void connect(Rank peer, ConstBytes address) = 0;
  // Whether a NIC moves payloads to and from `peer` in place. Only then may they be in registered
  // GPU memory.
  virtual bool uses_rdma(Rank peer) const = 0;
  // Needs no help from the peer. Outstanding requests to that peer may never complete.
  virtual void disconnect(Rank peer) = 0;

  // The header and the payload must stay valid while the request is in progress.
  virtual void send(Rank to, ConstBytes header, ConstBytes payload, MemoryKind kind,
                    AmRequestStatus& request_status) = 0;

  // Returns whether it made progress.
  virtual bool poll() = 0;

  // The longest header that this rank can send or receive. It may be called at any time.
  virtual std::size_t max_header_bytes() const = 0;
};

}  // namespace stretto
