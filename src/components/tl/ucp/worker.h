#pragma once

#include <ucp/api/ucp.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace stretto::ucp {

// Unless `status` is UCS_OK, fails with `action` and UCX's text for the status.
void check(ucs_status_t status, std::string_view action);

// The kind of UCX transport under an endpoint. Over `rdma` the NIC moves the data.
enum class Medium : std::uint8_t { tcp, rdma, other };
Medium medium_of(ucp_ep_h endpoint);

// What UCX prints about its objects, and whether such a text names an RDMA transport.
std::string description_of(ucp_context_h context);
std::string description_of(ucp_ep_h endpoint);
bool names_rdma(std::string_view text);

// A UCX request that has no callback and is polled, such as a flush.
class PolledRequest {
 public:
  PolledRequest() = default;
  explicit PolledRequest(ucs_status_ptr_t started)
      : request_(UCS_PTR_IS_PTR(started) ? started : nullptr, ucp_request_free) {}

  bool is_complete() const {
    return !request_ || ucp_request_check_status(request_.get()) != UCS_INPROGRESS;
  }

 private:
  std::unique_ptr<void, void (*)(void*)> request_{nullptr, ucp_request_free};
};

// Whether a worker's messages over TCP pass through a SendQueue, or go to UCX as they are.
enum class TcpSends : std::uint8_t { queued, direct };

// Whether UCX takes a segment that it must send at once, with no request.
enum class SendsAtOnce : std::uint8_t { if_there_is_room, sometimes, never };

// With `by_get`, UCX's own rendezvous is off, and the worker can get from its peers' memory.
enum class Rendezvous : std::uint8_t { by_ucx, by_get };

// Whether UCX looks for silent peers over RDMA, which the caller's own pings can do instead.
enum class Keepalive : std::uint8_t { by_ucx, off };

// A UCP context with its one worker. It takes no locks: the core lets one thread in at a time.
class Worker {
 public:
  // UCX reads UCX_*, and then <env_prefix>_UCX_*. `devices` is a list for UCX_NET_DEVICES, or
  // "all".
  Worker(const std::string& env_prefix, const std::string& devices, TcpSends tcp_sends,
         Keepalive keepalive, Rendezvous rendezvous = Rendezvous::by_ucx);

  ucp_context_h context() const { return context_.get(); }
  std::shared_ptr<ucp_context> shared_context() const { return context_; }
  ucp_worker_h get() const { return worker_.get(); }
  std::vector<std::byte> address() const;
  // The Listener::key of each socket on which the worker accepts TCP connections.
  const std::vector<std::uint64_t>& listeners() const { return listeners_; }

  Rendezvous rendezvous() const { return rendezvous_; }
  bool has_shared_memory() const { return has_shared_memory_; }
  // Has endpoints inside a node use the network instead, if there is one. Call it before `address`.
  void avoid_shared_memory() { has_shared_memory_ = has_shared_memory_ && !has_network_; }
  // A bit for each ucs_memory_type_t that UCX can detect.
  std::uint64_t memory_types() const;
  SendsAtOnce sends_at_once_over_tcp() const;

  // Calls ucp_worker_progress, and returns whether it progressed anything.
  bool progress() const { return ucp_worker_progress(get()) != 0; }

  void on_message(unsigned id, ucp_am_recv_callback_t handler, void* argument) const;

  // Leaks UCX's objects until the process exits. They do nothing unless polled.
  void abandon() {
    static_cast<void>(worker_.release());
    std::get_deleter<Cleanup>(context_)->is_abandoned = true;
  }

 private:
  struct Cleanup {
    void operator()(ucp_context_h context) const {
      if (!is_abandoned) {
        ucp_cleanup(context);
      }
    }

    bool is_abandoned = false;
  };

  std::shared_ptr<ucp_context> context_;
  std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> worker_{nullptr, ucp_worker_destroy};
  std::vector<std::uint64_t> listeners_;
  Rendezvous rendezvous_;
  bool has_shared_memory_ = false;
  bool has_network_ = false;
};

}  // namespace stretto::ucp
