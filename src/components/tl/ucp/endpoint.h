#pragma once

#include <optional>

#include "components/tl/ucp/send_queue.h"
#include "components/tl/ucp/socket_fork_guard.h"
#include "components/tl/ucp/ucx_request.h"
#include "components/tl/ucp/worker.h"

namespace stretto::ucp {

// The UCX worker of a context, and the state that all its endpoints share.
struct WorkerState {
  IndirectDatatype indirect_datatype;
  Worker worker;
  const Peer& self;
  std::size_t eager_limit;  // Zero lets each endpoint choose its own.
  double linger_seconds;
  ControlListener* const& listener;
  bool has_pending_failures = false;       // Some connection needs `process_failures`.
  std::optional<Error> lost_message = {};  // Why an incoming message was dropped. It is fatal.
  SocketForkGuard sockets{worker.listeners()};
  std::vector<Endpoint*> backlogged = {};  // Endpoints whose send queue may not be empty.
  std::uint64_t progress_calls = 0;
  RegistrationTable registrations = {};

  // What a peer's Endpoint needs: whether the worker has shared memory, the number of listeners,
  // their keys, and UCX's own address.
  std::vector<std::byte> address() const;
  bool uses_network_to(const Peer& peer) const;
  // Returns whether UCX had anything to do.
  bool progress() {
    ++progress_calls;
    const bool was_busy = worker.progress();
    if (!backlogged.empty()) {
      progress_send_queues();
    }
    return was_busy;
  }
  void progress_send_queues();
};

// The UCP endpoint to one peer, and its outstanding requests. It completes the transfers that it is
// given.
//
// UCX gets a user buffer's address only where a forced close stops all access to the buffer, and
// otherwise gets the IndirectDatatype. A forced close needs peer-error mode, which rules out shared
// memory and so is used only where the peers have none. To expose a receive buffer, the endpoint
// must also use RDMA. Over TCP everything passes through a SendQueue.
class Endpoint : NonMovable {
 public:
  Endpoint(WorkerState& state, const Peer& peer);
  ~Endpoint();

  std::size_t eager_limit() const { return eager_limit_; }

  // Null while the peer can be reached.
  const Error* failure() const { return failure_ ? &*failure_ : nullptr; }
  void fail(std::string_view reason) noexcept;

  // Returns false, having done nothing, unless UCX completes the send immediately.
  bool send_at_once(const Header& header, ConstBytes payload);
  // If `transfer` is null, `payload` may be reused on return. If this throws, nothing is sent.
  void send_message(const Header& header, ConstBytes payload, Transfer* transfer);
  void send_rndv_data(Header header, Transfer& transfer);
  // Called by the send queue. Returns false, having done nothing, if UCX has no room. `payload` may
  // be reused on return.
  bool send_segment(const Header& header, ConstBytes payload, Transfer* transfer);
  void on_peer_message() { queue_.on_peer_message(); }
  // Returns whether the send queue has nothing more to do.
  bool progress_send_queue() noexcept;
  // `rndv_descriptor` is what UCX gave the active-message handler.
  void receive_rndv_data(void* rndv_descriptor, Transfer& transfer);

  void cancel(UcxRequest& request) noexcept;
  // Removes the transfer from the send queue, if it is there. The caller completes it.
  void withdraw(const Transfer& transfer) noexcept;

  // Cleans up after a failure or a cancellation, outside UCX's callbacks. Returns whether the
  // cleanup is complete.
  bool process_failures();

  bool is_idle() const { return requests_.empty() && queue_.empty(); }
  bool has_open_rendezvous() const;
  PolledRequest flush() const;
  // Starts to close without the peer's help. `process_failures` finishes the close.
  void force_close();

 private:
  static void on_complete(void* ucx_handle, ucs_status_t status, void* user_data);

  // UCX may return an endpoint that it created for the peer's first message, and could not connect
  // because the peer had died. Using that endpoint crashes. The next progress reports the failure.
  bool is_new() const { return state_.progress_calls == progress_calls_at_creation_; }
  bool uses_send_queue() const { return medium_ == Medium::tcp || is_new() || !queue_.empty(); }
  bool try_send(const Header& header, ConstBytes payload);
  void enqueue(const Header& header, ConstBytes payload, Transfer* transfer);
  void send_queued() noexcept;
  UcxRequest& new_request(Transfer* transfer, Bytes data);
  UcxRequest& new_request_with_spare(Transfer* transfer, ConstBytes payload);
  void send(UcxRequest& request, const Header& header, std::uint32_t protocol);
  void track(UcxRequest& request, ucs_status_ptr_t started);
  void complete_request(UcxRequest& request, ucs_status_t status) noexcept;
  bool reclaim_buffer(UcxRequest& request) const noexcept;
  bool release_transfer(UcxRequest& request) noexcept;

  WorkerState& state_;
  bool is_remote_;
  bool has_peer_error_mode_ = false;
  Medium medium_ = Medium::other;
  std::uint64_t progress_calls_at_creation_;
  SendsAtOnce at_once_ = SendsAtOnce::sometimes;
  bool is_backlogged_ = false;
  std::size_t eager_limit_ = 0;
  ucp_ep_h handle_ = nullptr;
  SendQueue queue_;
  Queue<UcxRequest> requests_;
  Queue<UcxRequest> failed_requests_;  // `process_failures` reports them.
  std::optional<Error> failure_;
  double give_up_at_ = 0;  // Cancelled requests must complete by then, or the endpoint fails.
  PolledRequest closing_;
};

Error cancellation();

}  // namespace stretto::ucp
