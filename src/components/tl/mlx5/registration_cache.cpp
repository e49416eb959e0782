#include "components/tl/mlx5/registration_cache.h"

#include <algorithm>

namespace stretto::mlx5 {
namespace {

std::uintptr_t begin_of(ConstBytes range) { return reinterpret_cast<std::uintptr_t>(range.data()); }
std::uintptr_t end_of(ConstBytes range) { return begin_of(range) + range.size(); }

bool covers(ConstBytes whole, ConstBytes part) {
  return begin_of(whole) <= begin_of(part) && end_of(part) <= end_of(whole);
}

// Neighbouring tensors then share a registration. A whole allocation could fill the GPU's BAR.
ConstBytes widen_to_gpu_pages(ConstBytes range, ConstBytes allocation) {
  constexpr std::uintptr_t page = 2 * mib;
  const std::uintptr_t begin = std::max(begin_of(range) / page * page, begin_of(allocation));
  const std::uintptr_t end = std::min(round_up(end_of(range), page), end_of(allocation));
  return allocation.subspan(begin - begin_of(allocation), end - begin);
}

}  // namespace

std::shared_ptr<void> CallerMemory::add_mapping(ConstBytes range) {
  const auto entry = mappings_.insert(mappings_.end(), range);
  return {nullptr, [this, entry](void* /*nothing*/) {
            for (RegistrationCache* user : users_) {
              user->forget(*entry);
            }
            mappings_.erase(entry);
          }};
}

void CallerMemory::forget_freed_gpu_memory() {
  for (RegistrationCache* user : users_) {
    user->forget_freed();
  }
}

RegistrationCache::Reference::~Reference() {
  if (entry_ != nullptr && --entry_->references == 0 && !entry_->reusable) {
    entry_->region.reset();
  }
}

RegistrationCache::RegistrationCache(const ProtectionDomain& pd, std::size_t capacity,
                                     CallerMemory& memory)
    : pd_(pd),
      capacity_(capacity),
      memory_(memory),
      unmap_events_(capacity != 0 ? UnmapEvents::open_reader() : std::nullopt) {
  memory.users_.push_back(this);
}

RegistrationCache::Reference RegistrationCache::acquire(ConstBytes range, unsigned access,
                                                        bool keep) {
  return find_or_add(range, {range, access, keep && unmap_events_});
}

RegistrationCache::Reference RegistrationCache::acquire_on_gpu(ConstBytes range, unsigned access) {
  const std::optional allocation = memory_.gpu_.allocation_at(range.data());
  if (capacity_ == 0 || !allocation || allocation->id == 0 || !covers(allocation->range, range)) {
    return find_or_add(range, {.range = range, .access = access, .is_on_gpu = true});
  }
  return find_or_add(range, {.range = widen_to_gpu_pages(range, allocation->range),
                             .access = access,
                             .reusable = true,
                             .is_on_gpu = true,
                             .allocation_id = allocation->id});
}

RegistrationCache::Reference RegistrationCache::find_or_add(ConstBytes range, Entry wanted) {
  if (is_revoked_) {
    fail(UCC_ERR_NO_MESSAGE, "an earlier alltoall has failed");
  }
  forget_unmapped();
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.reusable && covers(entry.range, range) &&
           (entry.access & wanted.access) == wanted.access &&
           (entry.mapping != nullptr || entry.allocation_id == wanted.allocation_id);
  });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
  } else if (!add_mapped_around(range, wanted.is_on_gpu)) {
    trim();
    add_with_room(wanted);
  }
  Reference reference;
  reference.entry_ = &entries_.front();
  ++reference.entry_->references;
  reference.buffer_ = {{begin_of(range), reference.entry_->region->lkey}, reference.entry_->serial};
  return reference;
}

// `entry` is moved from only if it could be registered.
void RegistrationCache::add(Entry& entry) {
  entry.region = entry.is_on_gpu ? memory_.gpu_.register_range(pd_, entry.range, entry.access)
                                 : register_range(pd_, entry.range, entry.access);
  entry.serial = ++serial_;
  entries_.push_front(std::move(entry));
}

// What is kept counts against the limit on locked memory, or against the GPU's BAR.
void RegistrationCache::add_with_room(Entry& entry) {
  try {
    add(entry);
  } catch (const Error&) {
    entries_.remove_if([&](const Entry& other) {
      return other.references == 0 && other.is_on_gpu == entry.is_on_gpu;
    });
    add(entry);
  }
}

bool RegistrationCache::add_mapped_around(ConstBytes range, bool is_on_gpu) {
  const auto mapping = std::ranges::find_if(memory_.mappings_,
                                            [&](ConstBytes whole) { return covers(whole, range); });
  if (mapping == memory_.mappings_.end()) {
    return false;
  }
  try {
    Entry entry{.range = *mapping,
                .access = write_access,
                .reusable = true,
                .is_on_gpu = is_on_gpu,
                .mapping = &*mapping};
    add(entry);
    return true;
  } catch (const Error&) {
    return false;  // It may be read-only, or too large to lock as a whole.
  }
}

void RegistrationCache::forget(const ConstBytes& mapping) {
  for (Entry& entry : entries_) {
    entry.reusable &= entry.mapping != &mapping;
  }
  trim();
}

void RegistrationCache::revoke() noexcept {
  is_revoked_ = true;
  for (Entry& entry : entries_) {
    entry.region.reset();
    entry.reusable = false;
  }
}

void RegistrationCache::forget_unmapped() {
  while (const auto gone = unmap_events_ ? unmap_events_->next() : std::nullopt) {
    for (Entry& entry : entries_) {
      entry.reusable &= end_of(entry.range) <= gone->begin || gone->end <= begin_of(entry.range);
    }
    trim();  // A registration keeps its pages from being freed.
  }
}

void RegistrationCache::forget_freed() {
  for (Entry& entry : entries_) {
    if (entry.reusable && entry.allocation_id != 0) {
      const std::optional now_there = memory_.gpu_.allocation_at(entry.range.data());
      entry.reusable = now_there && now_there->id == entry.allocation_id;
    }
  }
  entries_.remove_if([](const Entry& entry) { return entry.references == 0 && !entry.reusable; });
}

void RegistrationCache::trim() {
  std::size_t idle = 0;
  entries_.remove_if([&](const Entry& entry) {
    return entry.references == 0 &&
           (!entry.reusable || (entry.mapping == nullptr && ++idle > capacity_));
  });
}

}  // namespace stretto::mlx5
