#include "components/tl/shm/shm_wire.h"

#include <bit>

#include "base/clock.h"

namespace stretto::shm {
namespace {

constexpr double seconds_between_exit_checks = 0.2;
constexpr std::size_t ring_bytes_per_rank = 16 * mib;

std::size_t ring_bytes_for(std::size_t asked, bool is_oversubscribed, Rank ranks_on_machine) {
  if (asked != 0) {
    return asked;
  }
  // Ranks that share a core gain nothing from a ring that outgrows its cache.
  const std::size_t total =
      is_oversubscribed ? 0 : std::min(ring_bytes_per_rank, file_size_limit() / 2);
  return std::clamp(std::bit_floor(total / ranks_on_machine), smallest_ring, largest_ring);
}

}  // namespace

ShmWire::ShmWire(Context& context, std::size_t ring_bytes, SingleCopy single_copy)
    : context_(context), ring_bytes_(ring_bytes), single_copy_(single_copy) {}

SegmentAddress ShmWire::address() const {
  return {.file = segment_.get(),
          .ring_bytes = static_cast<std::uint32_t>(ring_bytes_),
          .file_identity = segment_.identity(),
          .first_count = context_.counter_start(),
          .id_address = reinterpret_cast<std::uintptr_t>(&context_.self().id)};
}

// Both queues are mapped in `meet`, where a failure still disables the transport on all ranks.
// Shared cores use a single copy, since each fragment would wait for a time slice.
ShmWire::LocalPeer::LocalPeer(const ShmWire& wire, const Peer& peer, const SegmentAddress& address)
    : id(peer.id),
      incoming(wire.segment_, peer.id,
               ring_bytes_for(address.ring_bytes, wire.context_.oversubscribed(),
                              peer.ranks_on_machine)),
      outgoing(open_segment(peer, address), wire.context_.self().id,
               ring_bytes_for(wire.ring_bytes_, peer.oversubscribed, peer.ranks_on_machine)),
      process(peer, address.id_address),
      connection(QueueReader(incoming.memory(), wire.context_.counter_start()),
                 QueueWriter(outgoing.memory(), address.first_count), process, wire.context_.heap(),
                 wire.single_copy_ == SingleCopy::automatic && wire.context_.oversubscribed()
                     ? SingleCopy::always
                     : wire.single_copy_) {}

bool ShmWire::connect(const Peer& peer, const SegmentAddress& address) {
  by_peer_index_.resize(std::max<std::size_t>(by_peer_index_.size(), peer.index + 1));
  LocalPeer*& local_peer = by_peer_index_[peer.index];
  if (local_peer == nullptr) {
    local_peer = local_peers_.emplace_back(std::make_unique<LocalPeer>(*this, peer, address)).get();
    local_peer->outgoing_control().publish_state(state_);
  }
  return local_peer->process.is_readable();
}

ShmWire::LocalPeer* ShmWire::find(const Peer& peer) const {
  return peer.index < by_peer_index_.size() ? by_peer_index_[peer.index] : nullptr;
}

void ShmWire::release_once_gone(const Peer& peer) noexcept {
  if (LocalPeer* local_peer = find(peer)) {
    local_peer->awaits_release = has_peers_to_release_ = true;
  }
}

// The connection itself stays, since other teams may hold that peer.
void ShmWire::release_gone_peers() {
  has_peers_to_release_ = false;
  for (const auto& local_peer : local_peers_) {
    if (local_peer->awaits_release && local_peer->connection.is_finished()) {
      local_peer->awaits_release = false;
      local_peer->process.unmap_slabs();
      local_peer->incoming.free_ring();
      local_peer->outgoing.free_ring();
    }
    has_peers_to_release_ = has_peers_to_release_ || local_peer->awaits_release;
  }
}

void ShmWire::send(Transfer& transfer) {
  Connection& connection = connection_to(*transfer.peer);
  connection.sender().send(transfer);
  list_if_busy(connection);
}

void ShmWire::receive(Transfer& transfer) {
  Connection& connection = connection_to(*transfer.peer);
  connection.receiver().receive(transfer);
  list_if_busy(connection);
}

void ShmWire::list_if_busy(Connection& connection) {
  if (!connection.listed_as_busy && connection.busy()) {
    connection.listed_as_busy = true;
    busy_.push(connection);
  }
}

void ShmWire::poll() {
  auto polled = std::exchange(busy_, {});
  while (Connection* connection = polled.pop()) {
    connection->poll();
    connection->listed_as_busy = false;
    list_if_busy(*connection);
  }
}

// The control queue publishes the state that a pong would report, so pings are not sent.
bool ShmWire::notify(const Peer& to, const ControlMessage& control) {
  LocalPeer* local_peer = find(to);
  if (local_peer != nullptr && control.kind != ControlMessage::Kind::ping &&
      !local_peer->outgoing_control().try_post(control) && control.must_arrive()) {
    local_peer->unposted.push_back(control);
  }
  return local_peer != nullptr;
}

void ShmWire::collect_control_messages() {
  for (const auto& local_peer : local_peers_) {
    std::deque<ControlMessage>& unposted = local_peer->unposted;
    while (!unposted.empty() && local_peer->outgoing_control().try_post(unposted.front())) {
      unposted.pop_front();
    }
    ControlQueue& control_queue = local_peer->connection.incoming_control();
    control_queue.drain_to(*listener);
    if (const ContextState state = control_queue.state(); state != local_peer->last_seen) {
      local_peer->last_seen = state;
      listener->hear({.kind = state == ContextState::active ? ControlMessage::Kind::pong
                                                            : ControlMessage::Kind::leaving,
                      .sender = local_peer->id});
    }
  }
}

void ShmWire::scan_unexpected() {
  for (const auto& local_peer : local_peers_) {
    local_peer->connection.receiver().drop_unexpected(
        [&](const Envelope& envelope) { return listener->rejects(local_peer->id, envelope); });
  }
}

void ShmWire::publish_state(ContextState state) noexcept {
  state_ = state;
  for (const auto& local_peer : local_peers_) {
    local_peer->outgoing_control().publish_state(state);
  }
}

void ShmWire::background_progress() {
  collect_control_messages();
  for (const auto& local_peer : local_peers_) {
    local_peer->connection.background_progress();
  }
  if ((!busy_.empty() || has_peers_to_release_) && now() >= next_exit_check_) {
    next_exit_check_ = now() + seconds_between_exit_checks;
    for (Connection& connection : busy_) {
      connection.fail_if_peer_has_gone();
    }
    release_gone_peers();
  }
}

}  // namespace stretto::shm
