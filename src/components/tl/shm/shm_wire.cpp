#include "components/tl/shm/shm_wire.h"

#include <bit>

#include "base/clock.h"

namespace stretto::shm {
namespace {

constexpr double seconds_between_exit_checks = 0.2;
constexpr std::size_t ring_bytes_per_rank = 16 * mib;

}  // namespace

ShmWire::ShmWire(Context& context, std::size_t ring_bytes, SingleCopy single_copy)
    : context_(context), ring_bytes_(ring_bytes), single_copy_(single_copy) {}

InboxAddress ShmWire::address() const {
  return {.file = inbox_.file(),
          .first_count = context_.counter_start(),
          .id_address = reinterpret_cast<std::uintptr_t>(&context_.self().id)};
}

bool ShmWire::connect(const Peer& peer, const InboxAddress& address) {
  by_peer_index_.resize(std::max<std::size_t>(by_peer_index_.size(), peer.index + 1));
  if (by_peer_index_[peer.index] == nullptr) {
    // Ranks that take turns on a core gain nothing from a ring that outgrows its cache.
    const std::size_t share =
        peer.crowded ? 0 : std::bit_floor(ring_bytes_per_rank / peer.ranks_on_machine);
    const std::size_t ring_bytes =
        ring_bytes_ != 0 ? ring_bytes_ : std::clamp(share, smallest_ring, largest_ring);
    neighbours_.emplace_back(new Neighbour{
        peer.id, address.first_count, ClaimedLane(peer, address, context_.self().id, ring_bytes),
        PeerProcess(peer, address.id_address)});
    by_peer_index_[peer.index] = neighbours_.back().get();
    neighbours_.back()->lane.memory().lane->board.show(presence_);
  }
  return by_peer_index_[peer.index]->process.is_readable();
}

bool ShmWire::try_link(Neighbour& neighbour) {
  const LaneMemory incoming = inbox_.lane_from(neighbour.id);
  if (incoming.lane != nullptr) {
    // With cores shared, every further step of a stream would wait for a time slice.
    const bool takes_turns = single_copy_ == SingleCopy::automatic && context_.crowded();
    const SingleCopy single_copy = takes_turns ? SingleCopy::always : single_copy_;
    neighbour.link.emplace(LaneReader(incoming, context_.counter_start()),
                           LaneWriter(neighbour.lane.memory(), neighbour.first_count),
                           neighbour.process, context_.heap(), single_copy);
  }
  return neighbour.link.has_value();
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
bool ShmWire::notify(const Peer& to, const Notice& notice) {
  Neighbour* neighbour = to.index < by_peer_index_.size() ? by_peer_index_[to.index] : nullptr;
  if (neighbour != nullptr && notice.kind != Notice::Kind::ping &&
      !neighbour->lane.memory().lane->board.try_post(notice) && notice.must_arrive()) {
    neighbour->unposted.push_back(notice);
  }
  return neighbour != nullptr;
}

void ShmWire::collect_notices() {
  for (const auto& neighbour : neighbours_) {
    std::deque<Notice>& unposted = neighbour->unposted;
    while (!unposted.empty() && neighbour->lane.memory().lane->board.try_post(unposted.front())) {
      unposted.pop_front();
    }
    if (!neighbour->link && !try_link(*neighbour)) {
      continue;
    }
    NoticeBoard& board = neighbour->link->peers_board();
    board.read_out(*listener);
    if (const Presence presence = board.presence(); presence != neighbour->last_seen) {
      neighbour->last_seen = presence;
      listener->hear(
          {.kind = presence == Presence::at_work ? Notice::Kind::pong : Notice::Kind::farewell,
           .sender = neighbour->id});
    }
  }
}

void ShmWire::sift() {
  for (const auto& neighbour : neighbours_) {
    if (neighbour->link) {
      neighbour->link->receiver().drop_unexpected(
          [&](const Envelope& envelope) { return listener->rejects(neighbour->id, envelope); });
    }
  }
}

void ShmWire::show(Presence presence) noexcept {
  presence_ = presence;
  for (const auto& neighbour : neighbours_) {
    neighbour->lane.memory().lane->board.show(presence);
  }
}

void ShmWire::tend() {
  collect_notices();
  for (const auto& neighbour : neighbours_) {
    if (neighbour->link) {
      neighbour->link->tend();
    }
  }
  if (!busy_.empty() && now() >= next_exit_check_) {
    next_exit_check_ = now() + seconds_between_exit_checks;
    for (Link& link : busy_) {
      link.fail_if_peer_has_gone();
    }
  }
}

}  // namespace stretto::shm
