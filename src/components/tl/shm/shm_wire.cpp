#include "components/tl/shm/shm_wire.h"

#include <bit>

#include "base/clock.h"

namespace stretto::shm {
namespace {

constexpr double seconds_between_exit_checks = 0.2;
constexpr std::size_t ring_bytes_per_rank = 16 * mib;

std::size_t ring_bytes_for(std::size_t asked, bool reader_is_crowded, Rank ranks_on_machine) {
  if (asked != 0) {
    return asked;
  }
  // Ranks that take turns on a core gain nothing from a ring that outgrows its cache.
  const std::size_t total =
      reader_is_crowded ? 0 : std::min(ring_bytes_per_rank, file_size_limit() / 2);
  return std::clamp(std::bit_floor(total / ranks_on_machine), smallest_ring, largest_ring);
}

}  // namespace

ShmWire::ShmWire(Context& context, std::size_t ring_bytes, SingleCopy single_copy)
    : context_(context), ring_bytes_(ring_bytes), single_copy_(single_copy) {}

InboxAddress ShmWire::address() const {
  return {.file = inbox_.get(),
          .ring_bytes = static_cast<std::uint32_t>(ring_bytes_),
          .file_identity = inbox_.identity(),
          .first_count = context_.counter_start(),
          .id_address = reinterpret_cast<std::uintptr_t>(&context_.self().id)};
}

// Both lanes are mapped at the meeting, where a failure still withdraws the transport on all ranks.
// With cores shared, every further step of a stream would wait for a time slice.
ShmWire::Neighbour::Neighbour(const ShmWire& wire, const Peer& peer, const InboxAddress& address)
    : id(peer.id),
      incoming(wire.inbox_, peer.id,
               ring_bytes_for(address.ring_bytes, wire.context_.crowded(), peer.ranks_on_machine)),
      outgoing(open_inbox(peer, address), wire.context_.self().id,
               ring_bytes_for(wire.ring_bytes_, peer.crowded, peer.ranks_on_machine)),
      process(peer, address.id_address),
      link(LaneReader(incoming.memory(), wire.context_.counter_start()),
           LaneWriter(outgoing.memory(), address.first_count), process, wire.context_.heap(),
           wire.single_copy_ == SingleCopy::automatic && wire.context_.crowded()
               ? SingleCopy::always
               : wire.single_copy_) {}

bool ShmWire::connect(const Peer& peer, const InboxAddress& address) {
  by_peer_index_.resize(std::max<std::size_t>(by_peer_index_.size(), peer.index + 1));
  Neighbour*& neighbour = by_peer_index_[peer.index];
  if (neighbour == nullptr) {
    neighbour = neighbours_.emplace_back(std::make_unique<Neighbour>(*this, peer, address)).get();
    neighbour->own_board().show(presence_);
  }
  return neighbour->process.is_readable();
}

void ShmWire::send(Transfer& transfer) {
  Link& link = link_to(*transfer.peer);
  link.sender().send(transfer);
  note_if_busy(link);
}

void ShmWire::receive(Transfer& transfer) {
  Link& link = link_to(*transfer.peer);
  link.receiver().receive(transfer);
  note_if_busy(link);
}

void ShmWire::note_if_busy(Link& link) {
  if (!link.listed_as_busy && link.busy()) {
    link.listed_as_busy = true;
    busy_.push(link);
  }
}

void ShmWire::poll() {
  auto polled = std::exchange(busy_, {});
  while (Link* link = polled.pop()) {
    link->poll();
    link->listed_as_busy = false;
    note_if_busy(*link);
  }
}

// The board shows what a pong would say, so a ping is not needed.
bool ShmWire::notify(const Peer& to, const ControlMessage& control) {
  Neighbour* neighbour = to.index < by_peer_index_.size() ? by_peer_index_[to.index] : nullptr;
  if (neighbour != nullptr && control.kind != ControlMessage::Kind::ping &&
      !neighbour->own_board().try_post(control) && control.must_arrive()) {
    neighbour->unposted.push_back(control);
  }
  return neighbour != nullptr;
}

void ShmWire::collect_control_messages() {
  for (const auto& neighbour : neighbours_) {
    std::deque<ControlMessage>& unposted = neighbour->unposted;
    while (!unposted.empty() && neighbour->own_board().try_post(unposted.front())) {
      unposted.pop_front();
    }
    ControlQueue& board = neighbour->link.peers_board();
    board.read_out(*listener);
    if (const Presence presence = board.presence(); presence != neighbour->last_seen) {
      neighbour->last_seen = presence;
      listener->hear({.kind = presence == Presence::at_work ? ControlMessage::Kind::pong
                                                            : ControlMessage::Kind::farewell,
                      .sender = neighbour->id});
    }
  }
}

void ShmWire::sift() {
  for (const auto& neighbour : neighbours_) {
    neighbour->link.receiver().drop_unexpected(
        [&](const Envelope& envelope) { return listener->rejects(neighbour->id, envelope); });
  }
}

void ShmWire::show(Presence presence) noexcept {
  presence_ = presence;
  for (const auto& neighbour : neighbours_) {
    neighbour->own_board().show(presence);
  }
}

void ShmWire::tend() {
  collect_control_messages();
  for (const auto& neighbour : neighbours_) {
    neighbour->link.tend();
  }
  if (!busy_.empty() && now() >= next_exit_check_) {
    next_exit_check_ = now() + seconds_between_exit_checks;
    for (Link& link : busy_) {
      link.fail_if_peer_has_gone();
    }
  }
}

}  // namespace stretto::shm
