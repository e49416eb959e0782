#include "csrc/group.h"

#include <stretto/faults.h>

namespace stretto::python {

Group::Group(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
             std::chrono::milliseconds timeout, const std::vector<std::uint64_t>& global_ranks)
    : team_(std::move(store), "group", rank, size, timeout),
      membership_(global_ranks.empty() ? ""
                                       : c10::str(" (this group's ranks are the global ranks ",
                                                  c10::Join(", ", global_ranks), ")")) {}

void Group::throw_failure(const char* cause) const {
  C10_THROW_ERROR(DistBackendError, cause + membership_);
}

void Group::check_health() {
  const char* cause = nullptr;
  if (stretto_team_status(team_.handle(), &cause) != UCC_OK) {
    note_raised();
    throw_failure(cause);
  }
}

void Group::keep_unraised(std::exception_ptr failure) {
  const std::lock_guard lock(mutex_);
  if (!has_raised_ && !unraised_) {
    unraised_ = std::move(failure);
  }
}

void Group::note_raised() {
  const std::lock_guard lock(mutex_);
  has_raised_ = true;
  unraised_ = nullptr;
}

void Group::raise_unraised() {
  const std::lock_guard lock(mutex_);
  if (unraised_) {
    has_raised_ = true;
    std::rethrow_exception(std::exchange(unraised_, nullptr));
  }
}

}  // namespace stretto::python
