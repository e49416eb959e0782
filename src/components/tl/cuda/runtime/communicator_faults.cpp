// How a GpuCommunicator stops its kernels, and tells the team why they have stopped or stalled.
#include <algorithm>
#include <atomic>
#include <bit>
#include <limits>

#include "base/clock.h"
#include "base/process.h"
#include "component/context.h"
#include "component/fail_stop.h"
#include "component/release_queue.h"
#include "components/tl/cuda/runtime/communicator.h"
#include "config/core_settings.h"
#include "ep/plan_errors.h"

namespace stretto::gpu {
namespace {

Error error_for(Cause cause, const std::string& reporter, const std::string& culprit) {
  switch (cause) {
    case Cause::timed_out:
      return {UCC_ERR_TIMED_OUT,
              fmt::format("the GPU of {} timed out waiting for {}", reporter, culprit)};
    case Cause::mismatch:
      return {UCC_ERR_INVALID_PARAM,
              fmt::format("{} and {} made different calls: the operation, the handle, or an "
                          "argument that must be equal on all ranks differs",
                          reporter, culprit)};
    case Cause::earlier_mismatch:
      return {UCC_ERR_INVALID_PARAM,
              fmt::format("{} and {} differ in an earlier call, in which one of them did not wait",
                          reporter, culprit)};
    case Cause::no_buffer:
      return {UCC_ERR_INVALID_PARAM,
              fmt::format("{} has rows, but passed NULL for a buffer that holds them", culprit)};
    case Cause::masked:
      return {UCC_ERR_NO_MESSAGE, fmt::format("{} has masked {}", reporter, culprit)};
    case Cause::no_free_ring:
      return {UCC_ERR_INVALID_PARAM,
              fmt::format("{} made a call while three were sent and not yet received", culprit)};
    case Cause::no_free_buffer:
      return {UCC_ERR_INVALID_PARAM,
              fmt::format("{} sent a call of a deferred plan before it had received the one "
                          "before the last",
                          culprit)};
    case Cause::exited:
      return {UCC_ERR_IO_ERROR,
              fmt::format("{} exited while the GPU of {} was waiting for it", culprit, reporter)};
    case Cause::still_writing:
      return {UCC_ERR_TIMED_OUT,
              fmt::format("a call has failed on {}, and the GPU of {} may still be writing to its "
                          "buffers",
                          reporter, culprit)};
    case Cause::overflow:
      return ep::overflow_on(culprit);
    case Cause::bad_index:
      return ep::bad_index_on(culprit);
    default:
      return {UCC_ERR_NO_MESSAGE,
              fmt::format("{} abandoned a call that was waiting for {}", reporter, culprit)};
  }
}

}  // namespace

// A stream that waits on a semaphore cannot halt by itself. If failures are fatal it must not be
// released either, so the host marks it as halted.
void GpuCommunicator::abort() {
  if (team_.outlives_losses() && team_.has_lost(team_.rank())) {
    std::atomic_ref(lost_flag(full_team_.rank())).store(1);
  }
  std::atomic_ref(status().abort).store(1);
  if (!semaphores_ || !semaphores_->has_pending_calls()) {
    return;
  }
  if (stream_failures_are_fatal(team_)) {
    const auto rank = static_cast<std::uint8_t>(team_.rank());
    const auto awaited = static_cast<std::uint8_t>(semaphores_->first_awaited().value_or(rank));
    std::atomic_ref(status().halted)
        .store(std::bit_cast<std::uint32_t>(Failure{Cause::aborted, rank, awaited}));
  } else {
    semaphores_->release();
  }
}

bool GpuCommunicator::halts(const Call& call) const {
  return is_on_stream(call) && stream_failures_are_fatal(team_);
}

Error GpuCommunicator::error_of(std::uint32_t failure_word) const {
  const auto found = std::bit_cast<Failure>(failure_word);
  return error_for(found.cause, full_team_.describe(to_global_rank(found.reporter)),
                   full_team_.describe(to_global_rank(found.culprit)));
}

// The grace period lets an exited rank's last signal arrive, and lets the progress thread, which
// knows more, report first.
void GpuCommunicator::watch_kernels() {
  constexpr double grace_seconds = 0.6;
  if (const std::uint32_t word = std::atomic_ref(status().halted).load()) {
    end_halted_process(word);
  }
  const bool has_stopped = std::atomic_ref(status().failure).load() != 0;
  for (Rank rank_id = 0; rank_id < global_rank_id(full_team_.size()); ++rank_id) {
    if (std::atomic_ref(status().awaited[rank_id]).load() == 0) {
      continue;
    }
    if (!has_stopped) {
      ReleaseQueue::postpone();
    }
    if (rank_id < team_.size() && exited_at_[rank_id] == 0 &&
        has_exited(team_.peer(rank_id).location.pid)) {
      exited_at_[rank_id] = now();
    }
    if (rank_id < team_.size() && exited_at_[rank_id] != 0 &&
        now() > exited_at_[rank_id] + grace_seconds) {
      std::atomic_ref(status().exited[rank_id]).store(1);
    }
  }
}

void GpuCommunicator::end_halted_process(std::uint32_t failure_word) {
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

void GpuCommunicator::await_replays() const {
  if (full_team_.has_captured()) {
    const PrimaryContext::Entered entered(device_.context());
    cudaDeviceSynchronize();
  }
}

std::optional<int> GpuCommunicator::gpu_to_await_at_exit() const {
  return full_team_.has_captured() && stream_failures_are_fatal(team_)
             ? std::optional(device_.ordinal())
             : std::nullopt;
}

bool GpuCommunicator::has_failed() const {
  return std::atomic_ref(status().failure).load() != 0 || team_.failure() != nullptr;
}

std::optional<Error> GpuCommunicator::failure() const {
  const std::uint32_t word = std::atomic_ref(status().failure).load();
  if (word != 0) {
    return error_of(word);
  }
  return semaphores_ ? semaphores_->failure() : std::nullopt;
}

std::vector<Rank> GpuCommunicator::awaited() const {
  std::vector<Rank> ranks;
  if (const auto late = semaphores_ ? semaphores_->first_awaited() : std::nullopt) {
    ranks.push_back(*late);
  }
  for (Rank peer = 0; peer < global_rank_id(full_team_.size()); ++peer) {
    if (std::atomic_ref(status().awaited[peer]).load() != 0) {
      ranks.push_back(to_global_rank(peer));
    }
  }
  return ranks;
}

void GpuCommunicator::list_awaited(std::vector<Rank>& ranks) {
  is_polled_ = true;
  const std::vector<Rank> own = awaited();
  ranks.insert(ranks.end(), own.begin(), own.end());
}

void GpuCommunicator::check_waits() {
  constexpr double seconds_between_checks = 0.15;
  if (now() < next_check_) {
    return;
  }
  next_check_ = now() + seconds_between_checks;
  std::vector<Rank> ranks = awaited();
  std::erase(ranks, full_team_.rank());
  check_for_stall(ranks);
  check_for_departed(ranks);
}

// The core warns about a request that its caller polls. This covers a caller that waits for the
// stream, and replayed graphs.
void GpuCommunicator::check_for_stall(const std::vector<Rank>& ranks) {
  const double seconds = team_.context().config().get(settings::stall_warning);
  if (std::exchange(is_polled_, false) || ranks != stalled_on_) {
    stalled_on_ = ranks;
    warn_at_ = now() + seconds;
  } else if (!ranks.empty() && now() > warn_at_) {
    warn_at_ = std::numeric_limits<double>::infinity();
    std::string names;
    for (const Rank rank : ranks) {
      names += (names.empty() ? "" : ", ") + full_team_.describe(rank);
    }
    log_.warn("the GPU of {} has stalled for {} s, waiting for {}",
              full_team_.describe(full_team_.rank()), seconds, names);
  }
}

// A process that exits cleanly fails no team, and its last signal may still be in flight. So a rank
// is lost only if it has exited and is awaited at two checks in a row.
void GpuCommunicator::check_for_departed(const std::vector<Rank>& ranks) {
  const std::vector<Rank> earlier = std::exchange(departed_, ranks);
  std::erase_if(departed_, [&](Rank rank) {
    const Location& there = full_team_.peer(rank).location;
    return there.node != team_.context().self().location.node || full_team_.has_lost(rank) ||
           !has_exited(there.pid);
  });
  for (const Rank rank : departed_) {
    if (std::count(earlier.begin(), earlier.end(), rank) != 0) {
      full_team_.lose(rank, "it exited while a GPU was waiting for it");
    }
  }
}

void GpuCommunicator::report_faults() {
  for (Rank rank_id = 0;
       full_team_.outlives_losses() && rank_id < global_rank_id(full_team_.size()); ++rank_id) {
    if (std::atomic_ref(status().lost[rank_id]).load() != 0 &&
        !full_team_.has_lost(to_global_rank(rank_id))) {
      full_team_.lose(to_global_rank(rank_id), "a kernel waited too long for it");
    }
  }
  if (team_.failure() != nullptr) {
    abort();
    return;
  }
  check_waits();
  if (const std::optional<Error> error = failure()) {
    const auto word = std::atomic_ref(status().failure).load();
    if (std::bit_cast<Failure>(word).cause == Cause::masked) {
      team_.lose(team_.rank(), error->what());
    }
    team_.fail_unless_told(*error);
  }
}

}  // namespace stretto::gpu
