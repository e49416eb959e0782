#include "memory/heap.h"

#include <algorithm>

#include "base/error.h"

namespace stretto {
namespace {

// Peers map every slab, so slabs are few: each is at least as large as those before it together,
// up to a size at which the unused part would matter.
constexpr std::size_t first_slab_bytes = 32 * mib;
constexpr std::size_t most_spare_bytes = 1024 * mib;
constexpr std::size_t largest_allocation = std::size_t{1} << 46;

std::optional<std::size_t> offset_in(const Slab& slab, ConstBytes range) {
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(range.data()) -
                             reinterpret_cast<std::uintptr_t>(slab.bytes.data());
  const bool inside = offset < slab.bytes.size() && range.size() <= slab.bytes.size() - offset;
  return inside ? std::optional(offset) : std::nullopt;
}

}  // namespace

std::byte* Heap::allocate(SlabSource& source, MemoryKind kind, std::size_t bytes) {
  if (bytes > largest_allocation) {
    fail(UCC_ERR_NO_MEMORY, "{} bytes are more than the limit of {}", bytes, largest_allocation);
  }
  bytes = round_up(bytes, alignment);
  const int device = source.current_device();
  std::size_t held = 0;
  for (Arena& arena : arenas_) {
    if (arena.slab->kind == kind && arena.slab->device == device) {
      if (std::byte* place = arena.take(bytes)) {
        return place;
      }
      held += arena.slab->bytes.size();
    }
  }

  std::unique_ptr<Slab> slab;
  const std::size_t roomy = std::clamp(held, first_slab_bytes, most_spare_bytes);
  try {
    slab = source.make_slab(std::max(bytes, roomy));
  } catch (const Error& error) {
    if (error.status() != UCC_ERR_NO_MEMORY || bytes >= roomy) {
      throw;
    }
    slab = source.make_slab(bytes);
  }
  const std::size_t size = slab->bytes.size();
  return arenas_.emplace_back(Arena{std::move(slab), {{0, size}}, {}, {}}).take(bytes);
}

void Heap::free(void* pointer) {
  const auto address = locate({static_cast<std::byte*>(pointer), 0});
  require(address && arenas_[address->slab].used.contains(address->offset),
          "{} is not a live allocation of this context", pointer);
  arenas_[address->slab].give_back(address->offset);
}

void Heap::retire(const void* place) {
  if (const auto address = locate({static_cast<const std::byte*>(place), 0})) {
    Arena& arena = arenas_[address->slab];
    for (const auto& [offset, length] : arena.used) {
      if (address->offset - offset < length) {
        arena.retired.emplace(offset, length);
      }
    }
  }
}

std::optional<HeapAddress> Heap::locate(ConstBytes range) const {
  for (std::uint32_t number = 0; number < arenas_.size(); ++number) {
    if (const auto offset = offset_in(*arenas_[number].slab, range)) {
      return HeapAddress{number, *offset};
    }
  }
  return std::nullopt;
}

std::byte* Heap::Arena::take(std::size_t bytes) {
  const auto fit = std::find_if(unused.begin(), unused.end(),
                                [&](const auto& range) { return range.second >= bytes; });
  if (fit == unused.end()) {
    return nullptr;
  }
  const auto [offset, length] = *fit;
  unused.erase(fit);
  if (length > bytes) {
    unused.emplace(offset + bytes, length - bytes);
  }
  used.emplace(offset, bytes);
  return slab->bytes.data() + offset;
}

void Heap::Arena::give_back(std::size_t offset) {
  if (retired.erase(offset) != 0) {
    used.erase(offset);
    return;
  }
  auto range = unused.insert(used.extract(offset)).position;
  slab->discard(slab->bytes.subspan(offset, range->second));
  const auto absorb_next = [&](Ranges::iterator first) {
    const auto next = std::next(first);
    if (next != unused.end() && first->first + first->second == next->first) {
      first->second += next->second;
      unused.erase(next);
    }
  };
  absorb_next(range);
  if (range != unused.begin()) {
    absorb_next(std::prev(range));
  }
}

}  // namespace stretto
