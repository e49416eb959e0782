#include "components/tl/mlx5/registrations.h"

#include <algorithm>

namespace stretto::mlx5 {

Registrations::Lease::~Lease() {
  if (entry_ != nullptr && --entry_->leases == 0 && !entry_->reusable) {
    entry_->region.reset();
  }
}

Registrations::Registrations(const Domain& domain, std::size_t capacity)
    : domain_(domain),
      capacity_(capacity),
      unmappings_(capacity != 0 ? Unmappings::follow() : std::nullopt) {}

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
  } else {
    trim(capacity_);
    Owned<ibv_mr> region;
    try {
      region = register_range(domain_, range, access);
    } catch (const Error&) {
      trim(0);  // What is kept counts against the limit on locked memory.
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
    trim(capacity_);  // A registration keeps its pages from being freed.
  }
}

void Registrations::trim(std::size_t keep) {
  std::size_t idle = 0;
  entries_.remove_if(
      [&](const Entry& entry) { return entry.leases == 0 && (!entry.reusable || ++idle > keep); });
}

}  // namespace stretto::mlx5
