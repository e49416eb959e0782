#pragma once

#include <unordered_map>

#include "components/tl/ucp/connection.h"

namespace stretto::ucp {

// Point-to-point messages over UCX active messages: one context's connections, each created on
// first use.
class UcpWire final : public Wire, NonMovable {
 public:
  UcpWire(Worker worker, const Peer& self, std::size_t eager_limit, double linger_seconds,
          std::uint32_t first_sequence_number);
  // Flushes pending sends for at most `linger_seconds`. It is not collective.
  ~UcpWire() override;

  std::vector<std::byte> address() const { return state_.address(); }
  const Worker& worker() const { return state_.worker; }
  std::shared_ptr<void> register_memory(Bytes range) {
    return state_.registrations.add(state_.worker, range);
  }

  bool send_at_once(const Peer& to, const Envelope& envelope, ConstBytes data) override {
    return connection_to(to).send_at_once(to, envelope, data);
  }
  void send(Transfer& transfer) override { connection_to(*transfer.peer).send(transfer); }
  void receive(Transfer& transfer) override { connection_to(*transfer.peer).receive(transfer); }
  void cancel(Transfer& transfer) noexcept override {
    connection_to(*transfer.peer).cancel(transfer);
  }
  void poll() override;
  void background_progress();

  bool notify(const Peer& to, const ControlMessage& control) override {
    connection_to(to).notify(to, control);
    return true;
  }
  void scan_unexpected() override;

 private:
  static ucs_status_t on_message(void* wire, const void* header, std::size_t header_bytes,
                                 void* payload, std::size_t payload_bytes,
                                 const ucp_am_recv_param_t* details);

  Connection& connection_to(const Peer& peer);
  Connection& connection_to(std::uint64_t peer_id);
  void process_failures();

  // Declared before `state_`, since destroying the worker calls back into them.
  std::unordered_map<std::uint64_t, Connection> connections_;
  std::vector<Connection*> by_peer_index_;
  std::uint32_t first_sequence_number_;
  double next_peer_exit_check_ = 0;
  WorkerState state_;
};

}  // namespace stretto::ucp
