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
#include "core/faults/fail_stop.h"
#include "core/staging/release_queue.h"
#include "ep/plan_errors.h"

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
    case Cause::exited:
      return {UCC_ERR_IO_ERROR,
              fmt::format("{} exited while the GPU of {} was waiting for it", culprit, witness)};
    case Cause::still_writing:
      return {UCC_ERR_TIMED_OUT,
              fmt::format("a call has failed on {}, and the GPU of {} may still be writing to its "
                          "buffers",
                          witness, culprit)};
    case Cause::overflow:
      return ep::overflow_on(culprit);
    case Cause::bad_index:
      return ep::bad_index_on(culprit);
    default:
      return {UCC_ERR_NO_MESSAGE,
              fmt::format("{} abandoned a call that was waiting for {}", witness, culprit)};
  }
}

}  // namespace

// A stream that waits on the signboard cannot halt by itself, and must not be let go either.
void Binding::abort() {
  std::atomic_ref(status().abort).store(1);
  if (!signboard_ || !signboard_->has_open_calls()) {
    return;
  }
  if (stream_failures_are_fatal(team_)) {
    const auto rank = static_cast<std::uint8_t>(team_.rank());
    const auto awaited = static_cast<std::uint8_t>(signboard_->first_awaited().value_or(rank));
    std::atomic_ref(status().halted)
        .store(std::bit_cast<std::uint32_t>(Failure{Cause::aborted, rank, awaited}));
  } else {
    signboard_->release();
  }
}

void Binding::lose(Rank rank) {
  std::atomic_ref(status().lost[rank]).store(1);
  slabs_.retire_all();
}

bool Binding::halts(const Call& call) const {
  return is_on_stream(call) && stream_failures_are_fatal(team_);
}

Error Binding::error_of(std::uint32_t failure_word) const {
  const auto found = std::bit_cast<Failure>(failure_word);
  return error_for(found.cause, whole_.describe(in_whole(found.witness)),
                   whole_.describe(in_whole(found.culprit)));
}

// A rank's last signal may still be on its way when it exits, and the progress thread, which knows
// more, goes first.
void Binding::watch_kernels() {
  constexpr double grace_seconds = 0.6;
  if (const std::uint32_t word = std::atomic_ref(status().halted).load()) {
    end_halted_process(word);
  }
  const bool has_stopped = std::atomic_ref(status().failure).load() != 0;
  for (Rank named = 0; named < std::size(status().awaited); ++named) {
    if (std::atomic_ref(status().awaited[named]).load() == 0) {
      continue;
    }
    if (!has_stopped) {
      ReleaseQueue::postpone();
    }
    if (named < team_.size() && exited_at_[named] == 0 &&
        has_exited(team_.peer(named).location.pid)) {
      exited_at_[named] = now();
    }
    if (named < team_.size() && exited_at_[named] != 0 &&
        now() > exited_at_[named] + grace_seconds) {
      std::atomic_ref(status().exited[named]).store(1);
    }
  }
}

void Binding::end_halted_process(std::uint32_t failure_word) {
  constexpr double seconds_to_wait_for_lock = 0.3;
  const Error error = error_of(failure_word);
  Context& context = team_.context();
  if (!context.mutex().try_lock_for(seconds_to_wait_for_lock)) {
    end_process(context.log(), error.what());
  }
  const Context::Entered entered(context);
  team_.fail_unless_told(error);
  const bool says_more = std::bit_cast<Failure>(failure_word).cause == Cause::still_writing;
  end_process(team_, says_more ? error.what() : team_.failure()->what());
}

void Binding::await_replays() const {
  if (whole_.has_captured()) {
    const PrimaryContext::Entered entered(device_.context());
    cudaDeviceSynchronize();
  }
}

void Binding::before_exit() const {
  if (stream_failures_are_fatal(team_)) {
    await_replays();
  }
}

bool Binding::has_failed() const {
  return std::atomic_ref(status().failure).load() != 0 || team_.failure() != nullptr;
}

std::optional<Error> Binding::failure() const {
  const std::uint32_t word = std::atomic_ref(status().failure).load();
  if (word != 0) {
    return error_of(word);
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
