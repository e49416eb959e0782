#include "proxy/neighbours.h"

#include <algorithm>
#include <cstring>

#include "core/context.h"

namespace stretto::proxy {

bool can_be_mapped(const Site& site) {
  const Heap& heap = site.team.context().heap();
  return std::ranges::all_of(site.regions, [&](const Region& region) {
    const std::optional<HeapAddress> place = heap.locate(region.bytes);
    return region.bytes.empty() || (place && heap.slab(place->slab).kind == site.device->kind());
  });
}

void Introductions::add(Rank peer, std::uint64_t socket_name) {
  const Rank rank = site_.team.rank();
  std::vector<std::byte*>& addresses = neighbours_[peer].regions;
  for (const Region& region : site_.regions) {
    addresses.push_back(peer == rank ? region.bytes.data() : nullptr);
  }
  if (peer == rank) {
    return;
  }
  const Heap& heap = site_.team.context().heap();
  std::uint32_t index = 0;
  for (const Region& region : site_.regions) {
    Letter& letter = unsent_.emplace_back(Letter{socket_name, {rank, index++}, -1});
    if (!region.bytes.empty()) {
      const HeapAddress place = heap.locate(region.bytes).value();
      const Slab& slab = heap.slab(place.slab);
      letter.note = {rank, letter.note.region, place.slab, slab.bytes.size(), place.offset};
      letter.descriptor = shared_slabs_.emplace_back(slab.share()).get();
    }
  }
  unsent_.push_back({socket_name, {rank, index}, site_.board.file().get()});
  awaited_notes_ += site_.regions.size() + 1;
}

bool Introductions::advance() {
  while (!unsent_.empty() && socket_.send(unsent_.front().to, bytes_of(unsent_.front().note),
                                          unsent_.front().descriptor)) {
    unsent_.pop_front();
  }
  while (std::optional<DescriptorSocket::Delivery> delivery = socket_.receive()) {
    Note note{};
    std::memcpy(&note, delivery->note.data(), std::min(sizeof note, delivery->note.size()));
    --awaited_notes_;
    try {
      read(note, std::move(delivery->descriptor));
    } catch (const Error& error) {
      failure_.emplace(error.status(), fmt::format("cannot map the memory of {}: {}",
                                                   site_.team.describe(note.sender), error.what()));
    }
  }
  return unsent_.empty() && awaited_notes_ == 0;
}

void Introductions::read(const Note& note, Descriptor memory) {
  Neighbour& neighbour = neighbours_.at(note.sender);
  if (note.region == site_.regions.size()) {
    neighbour.board.emplace(site_.team.size(), site_.handle.signals, std::move(memory));
  } else if (note.slab_bytes != 0) {
    std::byte*& slab = mapped_slabs_[{note.sender, note.slab}];
    slab = slab != nullptr ? slab : site_.device->map(memory, note.slab_bytes);
    neighbour.regions.at(note.region) = slab + note.offset;
  }
}

std::map<Rank, Neighbour> Introductions::take_neighbours() {
  if (failure_) {
    throw Error(*failure_);
  }
  return std::move(neighbours_);
}

}  // namespace stretto::proxy
