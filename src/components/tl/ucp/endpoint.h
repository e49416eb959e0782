#pragma once

#include <optional>

#include "components/tl/ucp/flight.h"
#include "components/tl/ucp/send_queue.h"
#include "components/tl/ucp/tcp_sockets.h"
#include "components/tl/ucp/worker.h"

namespace stretto::ucp {

// What all endpoints of a context share.
struct Site {
  MovableDatatype movable;
  Worker worker;
  const Peer& self;
  std::size_t eager_limit;  // Zero leaves it to each endpoint.
  double linger_seconds;
  ControlListener* const& listener;
  bool troubled = false;                   // Some connection needs settling.
  std::optional<Error> lost_message = {};  // Why an arrival was dropped. Nothing can follow it.
  TcpSockets sockets{worker.listeners()};
  std::vector<Endpoint*> backlogged = {};  // Those whose send queue may not be empty.
  std::uint64_t progress_calls = 0;
  Regions regions = {};

  // What a peer's Endpoint needs: the number of listeners, their keys, and UCX's own address.
  std::vector<std::byte> address() const;
  // Returns whether UCX had anything to do.
  bool progress() {
    ++progress_calls;
    const bool was_busy = worker.progress();
    if (!backlogged.empty()) {
      advance_send_queues();
    }
    return was_busy;
  }
  void advance_send_queues();
};

// The UCP endpoint to one peer, and the flights on it. It ends the transfers that it is given.
//
// UCX gets a body's own address only where a forced close would stop its use of it, and otherwise
// the movable datatype. That takes peer-error mode, which rules out shared memory and so is for
// other nodes. To receive it also takes RDMA. Over TCP everything passes through a SendQueue.
class Endpoint : NonMovable {
 public:
  Endpoint(Site& site, const Peer& peer);
  ~Endpoint();

  std::size_t eager_limit() const { return eager_limit_; }

  // Null while the peer can be reached.
  const Error* failure() const { return failure_ ? &*failure_ : nullptr; }
  void fail(std::string_view reason) noexcept;

  // Returns false, having done nothing, unless UCX takes the message on the spot.
  bool send_at_once(const Header& header, ConstBytes payload);
  // `payload` is free on return if there is no transfer.
  void send_message(const Header& header, ConstBytes payload, Transfer* transfer);
  void send_body(Header header, Transfer& transfer);
  // For the send queue. Returns false, having done nothing, if UCX has no room. `payload` is free
  // on return.
  bool send_segment(const Header& header, ConstBytes payload, Transfer* transfer);
  void note_arrival() { queue_.note_arrival(); }
  // Returns whether the send queue has nothing more to do.
  bool advance_send_queue() noexcept;
  // `announcement` is what UCX gave the message handler.
  void receive_body(void* announcement, Transfer& transfer);

  void cancel(Flight& flight) noexcept;
  // Takes the transfer out of the send queue, if it is there. The caller ends it.
  void withdraw(const Transfer& transfer) noexcept;

  // Follows up on a failure or a cancellation, outside UCX's callbacks. Returns whether it is done.
  bool settle();

  bool is_idle() const { return flights_.empty() && queue_.empty(); }
  bool has_open_body() const;
  Request flush() const;
  // Starts to close without the peer's help. `settle` finishes.
  void hang_up();

 private:
  static void on_ended(void* request, ucs_status_t status, void* flight);

  // UCX may hand out an endpoint that it made for the peer's first message, and could not connect
  // because the peer had died. Using it crashes, and the next progress reports the failure.
  bool is_new() const { return site_.progress_calls == progress_calls_at_creation_; }
  bool uses_send_queue() const { return medium_ == Medium::tcp || is_new() || !queue_.empty(); }
  bool try_send(const Header& header, ConstBytes payload);
  void enqueue(const Header& header, ConstBytes payload, Transfer* transfer);
  Flight& launch(Transfer* transfer, Bytes data);
  void send(Flight& flight, const Header& header, std::uint32_t protocol);
  void track(Flight& flight, ucs_status_ptr_t started);
  void land(Flight& flight, ucs_status_t status) noexcept;
  bool take_buffer_back(Flight& flight) const noexcept;
  bool let_go(Flight& flight) noexcept;

  Site& site_;
  bool is_remote_;
  Medium medium_ = Medium::other;
  std::uint64_t progress_calls_at_creation_;
  bool sends_segments_at_once_ = false;
  bool is_backlogged_ = false;
  std::size_t eager_limit_ = 0;
  ucp_ep_h handle_ = nullptr;
  SendQueue queue_;
  Queue<Flight> flights_;
  Queue<Flight> crashed_;  // They have failed, and `settle` will say so.
  std::optional<Error> failure_;
  double give_up_at_ = 0;
  Request closing_;
};

Error cancellation();

}  // namespace stretto::ucp
