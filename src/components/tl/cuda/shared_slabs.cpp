#include "components/tl/cuda/shared_slabs.h"

#include <algorithm>

#include "core/context.h"

namespace stretto::gpu {
namespace {

// An offer holds a file descriptor until it has been sent.
constexpr std::size_t most_open_offers = 16;

}  // namespace

SharedSlabs::SharedSlabs(Team& team, Device& device, Arenas& arenas, Postbox& postbox,
                         const Logger& log)
    : team_(team),
      heap_(team.context().heap()),
      device_(device),
      arenas_(arenas),
      postbox_(postbox),
      log_(log),
      room_(arenas.slabs_offset(), arenas.stride() - arenas.slabs_offset()) {}

void SharedSlabs::follow_heap(bool may_withdraw) {
  if (std::exchange(seen_version_, heap_.version()) != heap_.version()) {
    for (const auto& [number, region] : regions_) {
      if (!heap_.has_slab(number)) {
        gone_.insert(number);
        unsettled_.erase(number);
      }
    }
    for (const std::uint32_t number : heap_.slab_numbers()) {
      if (number >= next_number_) {
        add(number);
      }
    }
    send_offers();
  }
  if (may_withdraw && !gone_.empty()) {
    withdraw_gone();
  }
}

// A slab for which the arena has no room is staged.
void SharedSlabs::add(std::uint32_t number) {
  next_number_ = number + 1;
  const Slab& slab = heap_.slab(number);
  if (slab.kind != MemoryKind::cuda || slab.device != device_.ordinal()) {
    return;
  }
  if (const std::optional<std::size_t> offset = room_.take(slab.bytes.size())) {
    regions_.emplace(number, Region{slab.bytes, *offset, ++serials_});
    if (team_.size() > 1) {
      unsettled_.insert(number);
    }
  }
}

void SharedSlabs::send_offers() {
  std::size_t open = 0;
  for (auto at = unsettled_.begin(); at != unsettled_.end() && open++ < most_open_offers; ++at) {
    Region& region = regions_.at(*at);
    if (!region.is_offered && heap_.has_slab(*at)) {
      const auto memory = std::make_shared<Descriptor>(heap_.slab(*at).share());
      region.is_offered = true;
      region.unanswered = all_ranks(team_.size()) & ~only_rank(team_.rank());
      postbox_.send_to_others(team_, {Note::Kind::offer, region.offset, region.own_mapping.size()},
                              memory);
    }
  }
  advertise();
}

RankSet SharedSlabs::living_peers() const {
  RankSet peers = all_ranks(team_.size()) & ~only_rank(team_.rank());
  for (const Rank lost : team_.lost_ranks()) {
    peers &= ~only_rank(lost);
  }
  return peers;
}

// A rank's kernel ends only after its peers have finished with its buffers, so they can unmap at
// once. That does not hold for a masked rank, which is not asked.
void SharedSlabs::withdraw_gone() {
  const RankSet living = living_peers();
  std::erase_if(gone_, [&](std::uint32_t number) {
    Region& region = regions_.at(number);
    if ((region.unanswered & living) == 0 && region.is_offered &&
        !std::exchange(region.is_withdrawn, true)) {
      region.unanswered = living & ~region.refusing;
      for (Rank peer = 0; peer < team_.size(); ++peer) {
        if ((region.unanswered & only_rank(peer)) != 0) {
          postbox_.send(team_, peer, {Note::Kind::unmap, region.offset});
        }
      }
    }
    if ((region.unanswered & living) != 0) {
      return false;
    }
    room_.give_back(region.offset, region.own_mapping.size());
    regions_.erase(number);
    return true;
  });
}

bool SharedSlabs::awaits_unmapping() const { return !gone_.empty(); }

void SharedSlabs::read(const Note& note, const Descriptor& memory) {
  if (note.kind == Note::Kind::offer) {
    const bool mapped = arenas_.map_for_peer(note, memory);
    if (mapped) {
      mapped_.emplace(note.sender, note.subject);
    }
    postbox_.send(team_, note.sender,
                  {mapped ? Note::Kind::mapped : Note::Kind::refused, note.subject});
  } else if (note.kind == Note::Kind::unmap) {
    if (mapped_.erase({note.sender, note.subject}) != 0) {
      arenas_.unmap_for_peer(note.sender, note.subject);
      log_.debug("unmapped a slab of rank {}", note.sender);
    }
    postbox_.send(team_, note.sender, {Note::Kind::unmapped, note.subject});
  } else {
    take_answer(note);
  }
}

void SharedSlabs::unmap_all_of(Rank peer) {
  std::erase_if(mapped_, [&](const std::pair<Rank, std::size_t>& slab) {
    if (slab.first == peer) {
      arenas_.unmap_for_peer(peer, slab.second);
    }
    return slab.first == peer;
  });
}

void SharedSlabs::take_answer(const Note& answer) {
  for (auto& [number, region] : regions_) {
    if (region.offset == answer.subject) {
      region.unanswered &= ~only_rank(answer.sender);
      region.refusing |= answer.kind == Note::Kind::refused ? only_rank(answer.sender) : 0;
      if (region.unanswered == 0 && unsettled_.erase(number) != 0) {
        send_offers();
      }
      return;
    }
  }
}

void SharedSlabs::advertise() {
  advertised_ = serials_;
  for (const auto& [number, region] : regions_) {
    if (unsettled_.contains(number) || (region.refusing != 0 && !gone_.contains(number))) {
      advertised_ = region.serial - 1;
      break;
    }
  }
  arenas_.advertise_slabs(advertised_);
}

// An allocation lies in one slab, so its first byte speaks for all of it.
const SharedSlabs::Region* SharedSlabs::region_at(const std::byte* address) const {
  const std::optional<HeapAddress> place = heap_.locate({address, 0});
  const auto found = place ? regions_.find(place->slab) : regions_.end();
  return found != regions_.end() ? &found->second : nullptr;
}

Way SharedSlabs::expose(const std::byte* buffer, Exposure& exposure) {
  follow_heap();
  const Region* region = region_at(buffer);
  if (region == nullptr) {
    return Way::unshareable;
  }
  exposure = {buffer, region->offset + (buffer - region->own_mapping.data()), region->serial};
  return region->serial <= advertised_ ? Way::direct : Way::not_yet;
}

std::uint64_t SharedSlabs::to_offsets(std::span<std::uint64_t> addresses) {
  std::uint64_t needed = 0;
  for (std::uint64_t& address : addresses) {
    if (address != 0) {
      Exposure exposure;
      expose(reinterpret_cast<const std::byte*>(address), exposure);
      needed = std::max(needed, exposure.needed_slabs);
      address = exposure.offset;
    }
  }
  if (needed == unlimited) {
    log_.debug("staged: not all buffers are from stretto_mem_alloc");
  } else if (needed != 0) {
    log_.debug("{}", describe(needed <= advertised_ ? Way::direct : Way::not_yet));
  }
  return needed;
}

void SharedSlabs::retire_all() {
  for (const auto& [number, region] : regions_) {
    if (heap_.has_slab(number)) {
      heap_.retire(region.own_mapping.data());
    }
  }
}

}  // namespace stretto::gpu
