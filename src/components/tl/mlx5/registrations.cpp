#include "components/tl/mlx5/registrations.h"

#include <algorithm>

namespace stretto::mlx5 {

std::shared_ptr<void> MappedRanges::add(ConstBytes range) {
  const auto place = ranges_.insert(ranges_.end(), range);
  return {nullptr, [this, place](void* /*nothing*/) {
            for (Registrations* user : users_) {
              user->forget(*place);
            }
            ranges_.erase(place);
          }};
}

Registrations::Lease::~Lease() {
  if (entry_ != nullptr && --entry_->leases == 0 && !entry_->reusable) {
    entry_->region.reset();
  }
}

Registrations::Registrations(const Domain& domain, std::size_t capacity, MappedRanges& mapped)
    : domain_(domain),
      capacity_(capacity),
      mapped_(mapped),
      unmappings_(capacity != 0 ? Unmappings::follow() : std::nullopt) {
  mapped.users_.push_back(this);
}

Registrations::Lease Registrations::lease(ConstBytes range, unsigned access, bool keep) {
  forget_unmapped();
  const auto begin = reinterpret_cast<std::uintptr_t>(range.data());
  const std::uintptr_t end = begin + range.size();
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.reusable && entry.range.begin <= begin && end <= entry.range.end &&
           (entry.access & access) == access;
  });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
  } else if (!add_mapped_around(range)) {
    trim();
    Owned<ibv_mr> region;
    try {
      region = register_range(domain_, range, access);
    } catch (const Error&) {
      // What is kept counts against the limit on locked memory.
      entries_.remove_if([](const Entry& entry) { return entry.leases == 0; });
      region = register_range(domain_, range, access);
    }
    entries_.push_front({std::move(region), {begin, end}, access, ++serial_, keep && unmappings_});
  }
  Lease lease;
  lease.entry_ = &entries_.front();
  ++lease.entry_->leases;
  lease.buffer_ = {{begin, lease.entry_->region->lkey}, lease.entry_->serial};
  return lease;
}

bool Registrations::add_mapped_around(ConstBytes range) {
  const auto mapping = std::ranges::find_if(mapped_.ranges_, [&](ConstBytes whole) {
    return whole.data() <= range.data() &&
           range.data() + range.size() <= whole.data() + whole.size();
  });
  if (mapping == mapped_.ranges_.end()) {
    return false;
  }
  const auto begin = reinterpret_cast<std::uintptr_t>(mapping->data());
  try {
    entries_.push_front({register_range(domain_, *mapping, write_access),
                         {begin, begin + mapping->size()},
                         write_access,
                         ++serial_,
                         true,
                         &*mapping});
    return true;
  } catch (const Error&) {
    return false;  // It may be read-only, or too large to lock as a whole.
  }
}

void Registrations::forget(const ConstBytes& mapping) {
  for (Entry& entry : entries_) {
    entry.reusable &= entry.mapping != &mapping;
  }
  trim();
}

void Registrations::revoke() noexcept {
  for (Entry& entry : entries_) {
    entry.region.reset();
    entry.reusable = false;
  }
}

void Registrations::forget_unmapped() {
  while (const auto gone = unmappings_ ? unmappings_->next() : std::nullopt) {
    for (Entry& entry : entries_) {
      entry.reusable &= entry.range.end <= gone->begin || gone->end <= entry.range.begin;
    }
    trim();  // A registration keeps its pages from being freed.
  }
}

void Registrations::trim() {
  std::size_t idle = 0;
  entries_.remove_if([&](const Entry& entry) {
    return entry.leases == 0 &&
           (!entry.reusable || (entry.mapping == nullptr && ++idle > capacity_));
  });
}

}  // namespace stretto::mlx5
