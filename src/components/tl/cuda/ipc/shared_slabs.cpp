#include "components/tl/cuda/ipc/shared_slabs.h"

#include <algorithm>

#include "component/context.h"
#include "component/release_queue.h"
#include "components/cuda/driver.h"

namespace stretto::gpu {
namespace {

// A map request holds a file descriptor until it has been sent.
constexpr std::size_t max_pending_exports = 16;

}  // namespace

SharedSlabs::SharedSlabs(Team& team, Device& device, Arenas& arenas, IpcHandleExchange& ipc,
                         const Logger& log)
    : team_(team),
      heap_(team.context().heap()),
      device_(device),
      arenas_(arenas),
      ipc_(ipc),
      log_(log),
      room_(arenas.slabs_offset(), arenas.stride() - arenas.slabs_offset()) {}

void SharedSlabs::sync_with_heap(bool may_unmap) {
  if (std::exchange(seen_version_, heap_.version()) != heap_.version()) {
    for (const auto& [number, region] : regions_) {
      if (!heap_.has_slab(number)) {
        freed_.insert(number);
        pending_.erase(number);
      }
    }
    for (const std::uint32_t number : heap_.slab_numbers()) {
      if (number >= next_number_) {
        add(number);
      }
    }
    send_map_requests();
  }
  if (may_unmap && !freed_.empty()) {
    unmap_freed();
  }
  if (may_unmap && !lost_.empty()) {
    unmap_lost();
  }
}

// A slab for which the arena has no room is not mapped, and its data goes through the window.
void SharedSlabs::add(std::uint32_t number) {
  next_number_ = number + 1;
  const Slab& slab = heap_.slab(number);
  if (slab.kind != MemoryKind::cuda || slab.device != device_.ordinal()) {
    return;
  }
  if (const std::optional<std::size_t> offset = room_.take(slab.bytes.size())) {
    regions_.emplace(number, Region{slab.bytes, *offset, ++serials_});
    if (team_.size() > 1) {
      pending_.insert(number);
    }
  }
}

void SharedSlabs::send_map_requests() {
  const RankSet living = live_peers();
  std::size_t open = 0;
  for (auto at = pending_.begin(); at != pending_.end() && open < max_pending_exports;) {
    Region& region = regions_.at(*at);
    if (!region.is_exported && heap_.has_slab(*at)) {
      const auto memory = std::make_shared<Descriptor>(heap_.slab(*at).share());
      region.is_exported = true;
      region.pending_replies = living;
      send_to(living, {IpcMessage::Kind::map, region.offset, region.own_mapping.size()}, memory);
    }
    if (region.is_exported && (region.pending_replies & living) == 0) {
      at = pending_.erase(at);
    } else {
      ++at;
      ++open;
    }
  }
  advertise();
}

void SharedSlabs::send_to(RankSet peers, const IpcMessage& message,
                          const IpcHandleExchange::Memory& memory) {
  for (Rank distance = 1; distance < team_.size(); ++distance) {
    if (const Rank peer = (team_.rank() + distance) % team_.size();
        (peers & only_rank(peer)) != 0) {
      ipc_.send(team_, peer, message, memory);
    }
  }
}

RankSet SharedSlabs::live_peers() const {
  RankSet peers = all_ranks(team_.size()) & ~only_rank(team_.rank());
  for (const Rank lost : team_.lost_ranks()) {
    peers &= ~only_rank(lost);
  }
  return peers;
}

// A rank's kernel ends only after its peers have finished with its buffers, so they can unmap at
// once. That does not hold for a masked rank, which is not asked.
void SharedSlabs::unmap_freed() {
  const RankSet living = live_peers();
  std::erase_if(freed_, [&](std::uint32_t number) {
    Region& region = regions_.at(number);
    if ((region.pending_replies & living) == 0 && region.is_exported &&
        !std::exchange(region.is_unmapping, true)) {
      region.pending_replies = living & ~region.refusing;
      send_to(region.pending_replies, {IpcMessage::Kind::unmap, region.offset});
    }
    if ((region.pending_replies & living) != 0) {
      return false;
    }
    room_.give_back(region.offset, region.own_mapping.size());
    regions_.erase(number);
    return true;
  });
}

bool SharedSlabs::awaits_unmapping() const { return !freed_.empty(); }

void SharedSlabs::handle_message(const IpcMessage& message, const Descriptor& memory) {
  if (message.kind == IpcMessage::Kind::map) {
    const bool mapped = arenas_.map_for_peer(message, memory);
    if (mapped) {
      mapped_.emplace(message.sender, message.subject);
    }
    ipc_.send(team_, message.sender,
              {mapped ? IpcMessage::Kind::mapped : IpcMessage::Kind::refused, message.subject});
  } else if (message.kind == IpcMessage::Kind::unmap) {
    if (mapped_.erase({message.sender, message.subject}) != 0) {
      arenas_.unmap_for_peer(message.sender, message.subject);
      log_.debug("unmapped a slab of rank {}", message.sender);
    }
    ipc_.send(team_, message.sender, {IpcMessage::Kind::unmapped, message.subject});
  } else {
    handle_reply(message);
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

void SharedSlabs::handle_reply(const IpcMessage& reply) {
  for (auto& [number, region] : regions_) {
    if (region.offset == reply.subject) {
      region.pending_replies &= ~only_rank(reply.sender);
      region.refusing |= reply.kind == IpcMessage::Kind::refused ? only_rank(reply.sender) : 0;
      if ((region.pending_replies & live_peers()) == 0 && pending_.contains(number)) {
        send_map_requests();
      }
      return;
    }
  }
}

void SharedSlabs::advertise() {
  advertised_ = serials_;
  for (const auto& [number, region] : regions_) {
    if (pending_.contains(number) || (region.refusing != 0 && !freed_.contains(number))) {
      advertised_ = region.serial - 1;
      break;
    }
  }
  arenas_.advertise_slabs(advertised_);
}

// An allocation lies in one slab, so its first byte identifies the slab.
const SharedSlabs::Region* SharedSlabs::region_at(const std::byte* address) const {
  const std::optional<HeapAddress> place = heap_.locate({address, 0});
  const auto found = place ? regions_.find(place->slab) : regions_.end();
  return found != regions_.end() ? &found->second : nullptr;
}

BufferPath SharedSlabs::map_to_peers(const std::byte* buffer, PeerMapping& mapping) {
  sync_with_heap();
  const Region* region = region_at(buffer);
  if (region == nullptr) {
    return BufferPath::unshareable;
  }
  const std::uint64_t offset = region->offset + (buffer - region->own_mapping.data());
  mapping = {buffer, region->serial, {.offset = offset | in_arena}};
  return region->serial <= advertised_ ? BufferPath::direct : BufferPath::mapping_pending;
}

void SharedSlabs::lose(Rank peer) {
  for (const auto& [number, region] : regions_) {
    if (heap_.has_slab(number)) {
      heap_.retire(region.own_mapping.data());
    }
  }
  seen_version_ = 0;  // Some slab may have waited only for that peer's reply.
  if (std::ranges::count(mapped_, peer, &std::pair<Rank, std::size_t>::first) != 0) {
    lost_.try_emplace(peer);
  }
}

// Freeing pinned memory waits for all kernels. So would synchronising, but that invalidates a
// capture.
void SharedSlabs::unmap_lost() {
  for (auto& [peer, is_unused] : lost_) {
    if (!is_unused) {
      is_unused = std::make_shared<std::atomic<bool>>();
      ReleaseQueue::push(
          [is_unused = is_unused, context = std::make_shared<PrimaryContext>(device_.ordinal())] {
            const PrimaryContext::Entered entered(*context);
            if (void* page = nullptr; driver().pin(&page, 1, 0) == CUDA_SUCCESS) {
              *is_unused = driver().unpin(page) == CUDA_SUCCESS;
            }
          });
    }
  }
  for (auto at = lost_.begin(); at != lost_.end();) {
    if (*at->second) {
      unmap_all_of(at->first);
      log_.debug("unmapped the slabs of masked rank {}", at->first);
      at = lost_.erase(at);
    } else {
      ++at;
    }
  }
}

void SharedSlabs::start_over() {
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    unmap_all_of(peer);
  }
  lost_.clear();
  for (auto& [number, region] : regions_) {
    region = {region.own_mapping, region.offset, region.serial};
    if (!freed_.contains(number)) {
      pending_.insert(number);
    }
  }
  seen_version_ = advertised_ = 0;
}

}  // namespace stretto::gpu
