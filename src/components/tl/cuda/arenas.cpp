#include "components/tl/cuda/arenas.h"

#include <algorithm>

#include "core/context.h"

namespace stretto::gpu {

Arenas::Arenas(Team& team, Device& device, Postbox& postbox, const Settings& settings,
               const Logger& log)
    : team_(team),
      device_(device),
      postbox_(postbox),
      log_(log),
      rings_offset_(round_up(window_offset + settings.window_bytes, line_bytes)),
      workspace_bytes_(round_up(rings_offset_ + settings.ring_bytes, page_bytes(device.ordinal()))),
      stride_(round_up(device.memory_bytes(), page_bytes(device.ordinal()))),
      range_(device.ordinal(), team.size() * stride_),
      workspace_(create_device_memory(device.ordinal(), workspace_bytes_)),
      advertised_bytes_(device.pinned_memory().take(sizeof(std::uint64_t))),
      regions_{{0, {own_arena(), workspace_bytes_}}},
      contacts_(team.size()),
      mapped_ranks_(std::uint64_t{1} << team.rank()) {
  range_.map(workspace_, team.rank() * stride_, workspace_bytes_);
  check(cudaMemsetAsync(own_arena(), 0, window_offset, device.side_stream()), "clearing a mailbox");
  check(cudaStreamSynchronize(device.side_stream()), "clearing a mailbox");
}

void Arenas::offer_workspace(Rank peer) {
  if (!std::exchange(contacts_[peer].offered, true)) {
    postbox_.send(team_, peer,
                  {.kind = Note::Kind::offer, .bytes = workspace_bytes_, .gpu = device_.uuid()},
                  workspace_.get());
  }
}

void Arenas::offer_new_regions() {
  if (!workspace_is_shared()) {
    for (Rank distance = 1; distance < team_.size(); ++distance) {
      offer_workspace((team_.rank() + distance) % team_.size());
    }
    advertise();
  }
  const Heap& heap = team_.context().heap();
  while (slabs_seen_ < heap.slab_count()) {
    const Slab& slab = heap.slab(slabs_seen_++);
    if (slab.kind == MemoryKind::cuda && slab.device == device_.ordinal()) {
      offer_region(slab.bytes, slab.file);
    }
  }
}

void Arenas::offer_region(Bytes own_mapping, const Descriptor& memory) {
  const std::size_t offset = regions_.back().offset + regions_.back().own_mapping.size();
  regions_.push_back({offset, own_mapping});
  postbox_.send_to_others(team_, {Note::Kind::offer, offset, own_mapping.size()}, memory.get());
  advertise();
}

void Arenas::take_offer(const Note& offer, const Descriptor& memory, bool reachable) {
  const bool mapped = reachable && map_for_peer(offer, memory);
  if (offer.subject == 0) {
    mapped_ranks_ |= std::uint64_t{mapped ? 1U : 0U} << offer.sender;
    contacts_[offer.sender].refused |= !mapped;
    offer_workspace(offer.sender);
  }
  postbox_.send(team_, offer.sender,
                {mapped ? Note::Kind::mapped : Note::Kind::refused, offer.subject});
}

void Arenas::take_answer(const Note& answer) {
  const bool refused = answer.kind == Note::Kind::refused;
  if (answer.subject == 0) {
    contacts_[answer.sender].accepted = !refused;
    contacts_[answer.sender].refused |= refused;
  }
  for (Region& region : regions_) {
    if (region.offset == answer.subject) {
      ++region.answers;
      region.refused = region.refused || refused;
    }
  }
  advertise();
}

bool Arenas::map_for_peer(const Note& offer, const Descriptor& memory) {
  try {
    require(offer.subject + offer.bytes <= stride_, "it has more than this GPU's {} bytes",
            stride_);
    range_.map(memory, offer.sender * stride_ + offer.subject, offer.bytes);
    return true;
  } catch (const Error& error) {
    log_.warn("cannot map GPU memory of {}: {}", team_.describe(offer.sender), error.what());
    return false;
  }
}

std::optional<bool> Arenas::shares_with(Rank peer) const {
  const Contact& contact = contacts_[peer];
  if (peer == team_.rank() || (contact.accepted && (mapped_ranks_ >> peer & 1) != 0)) {
    return true;
  }
  return contact.refused ? std::optional(false) : std::nullopt;
}

bool Arenas::all_answered() const {
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    if (!shares_with(peer).has_value()) {
      return false;
    }
  }
  return std::all_of(regions_.begin(), regions_.end(),
                     [&](const Region& region) { return region.answers + 1 == team_.size(); });
}

// The kernels decide from the advertised length, so a graph that was captured earlier gains too.
void Arenas::advertise() {
  for (; advertised_regions_ < regions_.size(); ++advertised_regions_) {
    const Region& region = regions_[advertised_regions_];
    if (region.refused || region.answers + 1 < team_.size()) {
      return;
    }
    const std::uint64_t end = region.offset + region.own_mapping.size();
    std::memcpy(advertised_bytes_.get(), &end, sizeof end);
    check(
        cudaMemcpyAsync(own_arena() + offsetof(Mailbox, advertised_bytes), advertised_bytes_.get(),
                        sizeof end, cudaMemcpyHostToDevice, device_.side_stream()),
        "advertising GPU memory");
  }
}

Way Arenas::expose(const std::byte* buffer, Access access, Exposure& exposure) {
  offer_new_regions();
  const auto address = reinterpret_cast<std::uintptr_t>(buffer);
  const std::optional<std::size_t> offset = offset_of(address);
  if (!offset) {
    return Way::unshareable;
  }
  if (access == Access::store) {
    offered_.insert(address);
  }
  exposure = {buffer, *offset, *offset + 1};
  return is_advertised(exposure.needed_bytes) ? Way::direct : Way::not_yet;
}

void Arenas::retire_offered() {
  for (const std::uint64_t address : offered_) {
    team_.context().heap().retire(reinterpret_cast<const void*>(address));
  }
  offered_.clear();
}

bool Arenas::is_advertised(std::uint64_t bytes) const {
  return advertised_regions_ == regions_.size() || bytes <= regions_[advertised_regions_].offset;
}

std::uint64_t Arenas::to_offsets(std::span<std::uint64_t> addresses) {
  offer_new_regions();
  std::uint64_t needed = 0;
  for (std::uint64_t& address : addresses) {
    if (address != 0) {
      const std::optional<std::size_t> offset = offset_of(address);
      needed = std::max(needed, offset ? *offset + 1 : unlimited);
      if (offset) {
        offered_.insert(address);
      }
      address = offset.value_or(0);
    }
  }
  if (needed == unlimited) {
    log_.debug("staged: not all buffers are from stretto_mem_alloc");
  } else if (needed != 0) {
    log_.debug("{}", describe(is_advertised(needed) ? Way::direct : Way::not_yet));
  }
  return needed;
}

// An allocation lies in one slab, so its first byte speaks for all of it.
std::optional<std::size_t> Arenas::offset_of(std::uint64_t address) const {
  for (const Region& region : regions_) {
    const auto start = reinterpret_cast<std::uintptr_t>(region.own_mapping.data());
    if (address >= start && address - start < region.own_mapping.size()) {
      return region.offset + (address - start);
    }
  }
  return std::nullopt;
}

}  // namespace stretto::gpu
