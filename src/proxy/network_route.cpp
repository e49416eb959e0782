#include "proxy/network_route.h"

#include <algorithm>

namespace stretto::proxy {
namespace {

using fifo::Verb;

Operation transfer_operation(OperationKind kind, const fifo::Command& command) {
  return {.kind = kind,
          .sender_region = static_cast<std::uint8_t>(command.own_region),
          .receiver_region = static_cast<std::uint8_t>(command.peer_region),
          .sender_offset = command.own_offset,
          .receiver_offset = command.peer_offset,
          .amount = command.amount};
}

Operation response_to(const Operation& get) {
  return {.kind = OperationKind::get_response,
          .sender_region = get.receiver_region,
          .receiver_region = get.sender_region,
          .sender_offset = get.receiver_offset,
          .receiver_offset = get.sender_offset,
          .amount = get.amount};
}

}  // namespace

NetworkRoute::NetworkRoute(ProxyState& state, std::unique_ptr<ActiveMessageTransport> am_transport)
    : state_(state),
      am_transport_(std::move(am_transport)),
      send_staging_(state, *am_transport_,
                    state.staging.bytes().first(state.staging.bytes().size() / 2)),
      receive_staging_(state, *am_transport_,
                       state.staging.bytes().last(state.staging.bytes().size() / 2)),
      connections_(state.team.size()) {
  am_transport_->set_handler(*this);
}

// Unreceived payloads must be destroyed before the transport, and the transport before the statuses
// of its open requests.
void NetworkRoute::close() {
  for (const std::unique_ptr<Connection>& connection : connections_) {
    if (connection) {
      connection->receive_queue.drop();
    }
  }
  am_transport_.reset();
}

void NetworkRoute::connect(Rank peer, ConstBytes address, std::size_t max_operations) {
  connections_[peer] = std::make_unique<Connection>(*this, peer, max_operations);
  am_transport_->connect(peer, address);
  if (state_.needs_rdma && !am_transport_->uses_rdma(peer)) {
    fail(UCC_ERR_NO_RESOURCE, "UCX has no zero-copy RDMA path to {}", state_.team.describe(peer));
  }
}

NetworkRoute::Connection& NetworkRoute::activate(Rank peer) {
  Connection& connection = *connections_[peer];
  if (!std::exchange(connection.listed, true)) {
    busy_.push_back(&connection);
  }
  return connection;
}

bool NetworkRoute::submit(const fifo::Command& command, Word position) {
  constexpr std::size_t max_backlog = 4096;
  Connection& connection = activate(command.peer);
  if (connection.send_queue.backlog() + connection.open_gets >= max_backlog) {
    return false;
  }
  if (command.verb == Verb::flush) {
    connection.send_queue.add({.kind = OperationKind::flush, .amount = position});
  } else if (command.verb == Verb::signal) {
    connection.send_queue.add(
        {.kind = OperationKind::signal, .signal = command.signal, .amount = command.amount});
  } else if (command.amount != 0) {
    const bool is_get = command.verb == Verb::get;
    connection.send_queue.add(
        transfer_operation(is_get ? OperationKind::get : OperationKind::put, command));
    connection.open_gets += is_get ? 1 : 0;
  }
  if (command.verb == Verb::put_with_signal) {
    connection.send_queue.add(
        {.kind = OperationKind::signal, .signal = command.signal, .amount = 1});
  }
  return true;
}

void NetworkRoute::on_message(ConstBytes header,
                              std::unique_ptr<ActiveMessageTransport::Payload> payload) {
  HeaderPrefix prefix{};
  std::memcpy(&prefix, header.data(), sizeof prefix);
  state_.counters.received_bytes.add(header.size());
  if (!connections_[prefix.sender]) {
    return;  // It was masked here while the channels were being opened.
  }
  Connection& connection = activate(prefix.sender);
  connection.send_queue.on_ack(prefix.ack);
  if (prefix.operation_count != 0) {
    connection.receive_queue.add(prefix, header.subspan(sizeof prefix), std::move(payload));
  }
}

void NetworkRoute::on_unreachable(Rank peer, std::string_view reason) {
  // Two ranks that close at once may each miss the other's disconnect message.
  const bool expected = finishing_ || connections_[peer]->peer_has_closed;
  state_.disconnects.push_back(
      {peer, expected ? std::nullopt : std::optional(std::string(reason))});
}

// The polling order rotates, because the first connections get the staging buffers.
bool NetworkRoute::progress() {
  bool moved = am_transport_->poll();
  moved |= send_staging_.poll();
  moved |= receive_staging_.poll();
  for (std::size_t remaining = busy_.size(); remaining > 0; --remaining) {
    Connection& connection = *busy_.front();
    busy_.pop_front();
    moved |= progress(connection);
    connection.listed = connection.send_queue.has_work() || connection.receive_queue.has_work();
    if (connection.listed) {
      busy_.push_back(&connection);
    }
  }
  if (busy_.size() > 1) {
    busy_.push_back(busy_.front());
    busy_.pop_front();
  }
  return moved;
}

bool NetworkRoute::progress(Connection& connection) {
  bool moved = connection.receive_queue.progress();
  while (const std::optional<std::vector<Operation>> operations =
             connection.receive_queue.take_next()) {
    for (const Operation& operation : *operations) {
      execute(connection, operation);
    }
    connection.send_queue.queue_ack(connection.receive_queue.taken(), connection.peer_has_closed);
    moved = true;
  }
  return connection.send_queue.progress() || moved;
}

void NetworkRoute::execute(Connection& connection, const Operation& operation) {
  switch (operation.kind) {
    case OperationKind::put:
      break;
    case OperationKind::get_response:
      --connection.open_gets;
      break;
    case OperationKind::get:
      connection.send_queue.add(response_to(operation));
      break;
    case OperationKind::signal:
      state_.control_block.add_signal(connection.peer, operation.signal, operation.amount);
      break;
    case OperationKind::flush:
      connection.send_queue.add({.kind = OperationKind::flush_ack, .amount = operation.amount});
      break;
    case OperationKind::flush_ack:
      state_.control_block.set_flushed(connection.peer, operation.amount);
      break;
    case OperationKind::disconnect:
      connection.peer_has_closed = true;
      state_.disconnects.push_back({connection.peer});
      break;
  }
}

void NetworkRoute::finish() {
  finishing_ = true;
  for (const std::unique_ptr<Connection>& connection : connections_) {
    if (connection) {
      activate(connection->peer).send_queue.add({.kind = OperationKind::disconnect});
    }
  }
}

bool NetworkRoute::has_finished() const {
  return std::ranges::all_of(connections_, [](const std::unique_ptr<Connection>& connection) {
    return !connection || connection->dropped || connection->send_queue.is_fully_acked();
  });
}

// A peer that has sent its disconnect message waits for the ack, and then closes by itself.
void NetworkRoute::drop(Rank peer) {
  Connection& connection = activate(peer);
  connection.dropped = true;
  connection.send_queue.drop();
  connection.receive_queue.drop();
  if (!connection.peer_has_closed) {
    am_transport_->disconnect(peer);
  }
}

bool NetworkRoute::is_quiesced(Rank peer) const {
  return connections_[peer]->send_queue.is_quiesced() &&
         connections_[peer]->receive_queue.is_quiesced();
}

}  // namespace stretto::proxy
