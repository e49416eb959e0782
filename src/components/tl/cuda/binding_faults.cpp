// How a binding stops its kernels, and tells the team why they have stopped or stalled.
#include <algorithm>
#include <atomic>
#include <bit>
#include <limits>

#include "base/clock.h"
#include "base/process.h"
#include "components/tl/cuda/binding.h"
#include "config/core_settings.h"
#include "core/context.h"

namespace stretto::gpu {
namespace {

Error error_for(Cause cause, const std::string& witness, const std::string& culprit) {
  switch (cause) {
    case Cause::timed_out:
      return {UCC_ERR_TIMED_OUT,
              fmt::format("the GPU of {} timed out waiting for {}", witness, culprit)};
    case Cause::mismatch:
      return {UCC_ERR_INVALID_PARAM,
              fmt::format("{} and {} made different calls: the operation, the handle, or an "
                          "argument that must be equal on all ranks differs",
                          witness, culprit)};
    case Cause::earlier_mismatch:
      return {UCC_ERR_INVALID_PARAM,
              fmt::format("{} and {} differ in an earlier call, in which one of them did not wait",
                          witness, culprit)};
    case Cause::no_buffer:
      return {UCC_ERR_INVALID_PARAM,
              fmt::format("{} has rows, but passed NULL for a buffer that holds them", culprit)};
    case Cause::masked:
      return {UCC_ERR_NO_MESSAGE, fmt::format("{} has masked {}", witness, culprit)};
    case Cause::no_lane:
      return {UCC_ERR_INVALID_PARAM,
              fmt::format("{} made a call while three were sent and not yet received", culprit)};
    default:
      return {UCC_ERR_NO_MESSAGE,
              fmt::format("{} abandoned a call that was waiting for {}", witness, culprit)};
  }
}

}  // namespace

void Binding::abort() {
  std::atomic_ref(status().abort).store(1);
  if (signboard_) {
    signboard_->release();
  }
  if (aborted_at_ == 0) {
    aborted_at_ = now();
  }
  if (team_.failure() != nullptr) {
    arenas_.retire_offered();
  }
}

bool Binding::has_settled() const {
  constexpr double grace_seconds = 0.1;
  return aborted_at_ == 0 || now() > aborted_at_ + grace_seconds;
}

void Binding::lose(Rank rank) {
  std::atomic_ref(status().lost[rank]).store(1);
  arenas_.retire_offered();
}

bool Binding::has_failed() const {
  return std::atomic_ref(status().failure).load() != 0 || team_.failure() != nullptr;
}

std::optional<Error> Binding::failure() const {
  const std::uint32_t word = std::atomic_ref(status().failure).load();
  if (word != 0) {
    const auto found = std::bit_cast<Failure>(word);
    return error_for(found.cause, whole_.describe(in_whole(found.witness)),
                     whole_.describe(in_whole(found.culprit)));
  }
  return signboard_ ? signboard_->failure() : std::nullopt;
}

std::vector<Rank> Binding::awaited() const {
  std::vector<Rank> ranks;
  if (const auto late = signboard_ ? signboard_->first_awaited() : std::nullopt) {
    ranks.push_back(*late);
  }
  for (Rank peer = 0; peer < std::size(status().awaited); ++peer) {
    if (std::atomic_ref(status().awaited[peer]).load() != 0) {
      ranks.push_back(in_whole(peer));
    }
  }
  return ranks;
}

void Binding::list_awaited(std::vector<Rank>& ranks) {
  is_attended_ = true;
  const std::vector<Rank> own = awaited();
  ranks.insert(ranks.end(), own.begin(), own.end());
}

void Binding::look_at_waits() {
  constexpr double seconds_between_looks = 0.15;
  if (now() < next_look_) {
    return;
  }
  next_look_ = now() + seconds_between_looks;
  std::vector<Rank> ranks = awaited();
  std::erase(ranks, whole_.rank());
  look_for_stall(ranks);
  look_for_departed(ranks);
}

// The core warns of a request that its caller polls. This is for a caller that waits for the
// stream, and for replayed graphs.
void Binding::look_for_stall(const std::vector<Rank>& ranks) {
  const double seconds = team_.context().config().get(settings::stall_warning);
  if (std::exchange(is_attended_, false) || ranks != stalled_on_) {
    stalled_on_ = ranks;
    warn_at_ = now() + seconds;
  } else if (!ranks.empty() && now() > warn_at_) {
    warn_at_ = std::numeric_limits<double>::infinity();
    std::string names;
    for (const Rank rank : ranks) {
      names += (names.empty() ? "" : ", ") + whole_.describe(rank);
    }
    log_.warn("the GPU of {} has stalled for {} s, waiting for {}", whole_.describe(whole_.rank()),
              seconds, names);
  }
}

// A process that leaves in good order fails no team, and its last signal may still be on its way.
// So a rank is lost only if it is both gone and awaited at two looks in a row.
void Binding::look_for_departed(const std::vector<Rank>& ranks) {
  const std::vector<Rank> earlier = std::exchange(departed_, ranks);
  std::erase_if(departed_, [&](Rank rank) {
    const Location& there = whole_.peer(rank).location;
    return there.node != team_.context().self().location.node || whole_.has_lost(rank) ||
           !has_exited(there.pid);
  });
  for (const Rank rank : departed_) {
    if (std::count(earlier.begin(), earlier.end(), rank) != 0) {
      whole_.lose(rank, "it exited while a GPU was waiting for it");
    }
  }
}

void Binding::report_faults() {
  for (Rank named = 0; whole_.outlives_losses() && named < std::size(status().lost); ++named) {
    if (std::atomic_ref(status().lost[named]).load() != 0 && !whole_.has_lost(in_whole(named))) {
      whole_.lose(in_whole(named), "a kernel waited too long for it");
    }
  }
  if (team_.failure() != nullptr) {
    abort();
    return;
  }
  look_at_waits();
  if (const std::optional<Error> error = failure()) {
    const auto word = std::atomic_ref(status().failure).load();
    if (std::bit_cast<Failure>(word).cause == Cause::masked) {
      team_.lose(team_.rank(), error->what());
    }
    team_.fail_unless_told(*error);
  }
}

}  // namespace stretto::gpu
