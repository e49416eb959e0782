#include "components/tl/shm/shm_wire.h"

#include "base/clock.h"

namespace stretto::shm {
namespace {

constexpr double seconds_between_exit_checks = 0.2;

}  // namespace

ShmWire::ShmWire(Context& context, std::size_t ring_bytes, const Limits& limits)
    : context_(context), ring_bytes_(ring_bytes), limits_(limits), inbox_(ring_bytes) {}

InboxAddress ShmWire::address() const {
  return {.file = inbox_.file(),
          .ring_bytes = static_cast<std::uint32_t>(ring_bytes_),
          .first_count = context_.counter_start(),
          .id_address = reinterpret_cast<std::uintptr_t>(&context_.self().id)};
}

bool ShmWire::connect(const Peer& peer, const InboxAddress& address) {
  by_peer_index_.resize(std::max<std::size_t>(by_peer_index_.size(), peer.index + 1));
  if (by_peer_index_[peer.index] == nullptr) {
    require(address.ring_bytes == ring_bytes_, "its UCC_TL_SHM_RING_SIZE is {}, and this rank's {}",
            address.ring_bytes, ring_bytes_);
    neighbours_.emplace_back(new Neighbour{peer.id, address.first_count,
                                           ClaimedLane(peer, address, context_.self().id),
                                           PeerProcess(peer, address.id_address)});
    by_peer_index_[peer.index] = neighbours_.back().get();
  }
  return by_peer_index_[peer.index]->process.is_readable();
}

bool ShmWire::try_link(Neighbour& neighbour) {
  const LaneMemory incoming = inbox_.lane_from(neighbour.id);
  if (incoming.lane != nullptr) {
    neighbour.link.emplace(LaneReader(incoming, context_.counter_start()),
                           LaneWriter(neighbour.lane.memory(), neighbour.first_count),
                           neighbour.process, context_.heap(), limits_);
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

void ShmWire::tend() {
  for (const auto& neighbour : neighbours_) {
    if (neighbour->link || try_link(*neighbour)) {
      neighbour->link->tend();
    }
  }
  if (!busy_.empty() && now() >= next_exit_check_) {
    next_exit_check_ = now() + seconds_between_exit_checks;
    for (Link& link : busy_) {
      link.fail_if_peer_has_exited();
    }
  }
}

}  // namespace stretto::shm
