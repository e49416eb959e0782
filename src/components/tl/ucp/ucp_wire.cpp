#include "components/tl/ucp/ucp_wire.h"

#include <sched.h>

#include <algorithm>

#include "base/clock.h"

namespace stretto::ucp {

UcpWire::UcpWire(Worker worker, const Peer& self, std::size_t eager_limit, double linger_seconds,
                 std::uint32_t first_sequence_number)
    : first_sequence_number_(first_sequence_number),
      state_{.worker = std::move(worker),
             .self = self,
             .eager_limit = eager_limit,
             .linger_seconds = linger_seconds,
             .listener = listener} {
  state_.worker.on_message(active_message_id, on_message, this);
}

UcpWire::~UcpWire() {
  double deadline = now() + state_.linger_seconds;
  const auto linger_until = [&](auto done) {
    while (!done() && now() < deadline) {
      if (!state_.progress()) {
        sched_yield();
      }
    }
  };
  background_progress();  // UCX warns about a flush on a connection that has failed.
  linger_until([&] { return std::ranges::all_of(state_.backlogged, &Endpoint::failure); });
  std::vector<Endpoint*> endpoints;
  std::vector<PolledRequest> flushes;
  for (auto& [id, connection] : connections_) {
    if (Endpoint* endpoint = connection.endpoint()) {
      endpoints.push_back(endpoint);
      flushes.push_back(endpoint->flush());
    }
  }
  linger_until([&] { return std::ranges::all_of(flushes, &PolledRequest::is_complete); });

  // UCX 1.13 aborts if an endpoint is closed while its connection is only half made.
  std::vector<Endpoint*> closing;
  for (std::size_t index = 0; index < endpoints.size(); ++index) {
    if (flushes[index].is_complete() || endpoints[index]->has_open_rendezvous()) {
      closing.push_back(endpoints[index]);
    }
  }
  std::ranges::for_each(closing, &Endpoint::force_close);
  deadline = now() + state_.linger_seconds;
  linger_until([&] { return std::ranges::all_of(closing, &Endpoint::process_failures); });

  // UCX cannot complete a rendezvous with a stopped local peer, and would warn about it.
  if (closing.size() < endpoints.size() ||
      std::ranges::any_of(closing, &Endpoint::has_open_rendezvous)) {
    state_.worker.abandon();
  }
}

Connection& UcpWire::connection_to(const Peer& peer) {
  if (peer.index >= by_peer_index_.size()) [[unlikely]] {
    by_peer_index_.resize(peer.index + 1);
  }
  Connection*& connection = by_peer_index_[peer.index];
  if (connection == nullptr) [[unlikely]] {
    connection = &connection_to(peer.id);
    connection->set_peer(peer);
  }
  return *connection;
}

Connection& UcpWire::connection_to(std::uint64_t peer_id) {
  return connections_.try_emplace(peer_id, state_, peer_id, first_sequence_number_).first->second;
}

ucs_status_t UcpWire::on_message(void* wire, const void* header, std::size_t /*header_bytes*/,
                                 void* payload, std::size_t payload_bytes,
                                 const ucp_am_recv_param_t* /*details*/) {
  auto& self = *static_cast<UcpWire*>(wire);
  const auto decoded = decode<Header>(header);
  try {
    self.connection_to(decoded.sender)
        .on_message(decoded, {static_cast<std::byte*>(payload), payload_bytes});
  } catch (...) {
    // An exception must not unwind through UCX.
    self.state_.lost_message = current_error();
    self.state_.has_pending_failures = true;
  }
  return UCS_OK;
}

void UcpWire::poll() {
  // The usual case is a tail call: after a system call every return is mispredicted.
  if (state_.backlogged.empty() && !state_.has_pending_failures) [[likely]] {
    ++state_.progress_calls;
    state_.worker.progress();
    return;
  }
  // A peer's last messages may be right behind its disconnect event, so they are read first.
  if (!state_.progress() && state_.has_pending_failures) [[unlikely]] {
    process_failures();
  }
}

void UcpWire::background_progress() {
  constexpr double seconds_between_checks = 0.2;
  if (now() >= next_peer_exit_check_) {
    next_peer_exit_check_ = now() + seconds_between_checks;
    for (auto& [id, connection] : connections_) {
      connection.check_for_exit();
    }
    state_.sockets.background_progress();
  }
  // A ping may be queued behind much data, and the progress thread polls only now and then.
  constexpr int max_events = 256;
  for (int events = 0; events < max_events && state_.progress(); ++events) {
  }
  poll();
}

void UcpWire::scan_unexpected() {
  for (auto& [id, connection] : connections_) {
    connection.scan_unexpected();
  }
}

void UcpWire::process_failures() {
  state_.has_pending_failures = false;
  for (auto& [id, connection] : connections_) {
    if (!connection.process_failures()) {
      state_.has_pending_failures = true;
    }
  }
}

}  // namespace stretto::ucp
