#include "components/tl/nccl/call_watch.h"

#include <bit>

#include "base/clock.h"
#include "base/hash.h"
#include "component/context.h"
#include "component/fail_stop.h"
#include "component/release_queue.h"
#include "config/core_settings.h"

namespace stretto::nccl {
namespace {

constexpr double seconds_before_note = 0.1;
// A note has arrived by then if the next rank entered the call when this one did.
constexpr double seconds_before_blame = 0.4;
// Those who know more report first: the core of a death, and then the rank before a late one.
constexpr double seconds_of_grace = 0.7;
// A dying process can close NCCL's sockets long before the core's, while the driver frees its GPU.
constexpr double seconds_to_name_a_death = 10;
// An aborted kernel runs through its remaining steps without their data, which lets its peers'
// kernels end with wrong results. So the peers first get this long to learn of the failure.
constexpr double seconds_before_abort = 0.4;

Error different_calls(const std::string& one, const std::string& other) {
  return {UCC_ERR_INVALID_PARAM,
          fmt::format("{} and {} made different calls: the operation, size, counts, root, datatype "
                      "or reduction differs, or did in an earlier call, or they replay different "
                      "graphs. UCC_CHECK=y says who passed what",
                      one, other)};
}

// Whether the channel's transfers have completed. One with a rank that has gone never does.
bool has_completed(std::optional<Channel>& channel) {
  try {
    return channel && channel->wait().await_ready();
  } catch (const Error&) {
    channel.reset();
    return false;
  }
}

}  // namespace

double CallWatch::Stopwatch::seconds_in(CurrentCall call) {
  if (const auto word = std::bit_cast<std::uint64_t>(call); word != call_ || word == 0) {
    call_ = word;
    since_ = now();
    return 0;
  }
  return now() - since_;
}

CallWatch::CallWatch(Team& team, std::optional<Rank> peer, int device, Communicator& communicator,
                     HostStatus& status, const Logger& log)
    : team_(team),
      peer_(peer),
      device_(device),
      communicator_(communicator),
      status_(status),
      log_(log) {
  if (!peer) {
    const Envelope envelope{mix(team.key(), "nccl stalls"), 0};
    to_previous_.emplace(team.wire(), team, team.everyone(), envelope);
    from_next_.emplace(team.wire(), team, team.everyone(), envelope);
    from_next_->receive((team.rank() + 1) % team.size(), bytes_of(arriving_));
  }
  gpu::start_watching(*this);
}

CallWatch::~CallWatch() { gpu::stop_watching(*this); }

CurrentCall CallWatch::current() const {
  return std::bit_cast<CurrentCall>(std::atomic_ref(status_.current).load());
}

std::optional<Error> CallWatch::mismatch() const {
  if (std::atomic_ref(status_.has_mismatch).load() == 0) [[likely]] {
    return std::nullopt;
  }
  const bool has_one_peer = peer_ || team_.size() == 2;
  return different_calls(
      team_.describe(team_.rank()),
      has_one_peer ? team_.describe(peer_.value_or(1 - team_.rank())) : "another rank");
}

std::optional<Rank> CallWatch::awaited() const {
  if (current().is_open == 0) {
    return std::nullopt;
  }
  const Rank rank = awaited_;
  return rank != nobody ? rank : peer_;
}

void CallWatch::abort() noexcept { std::atomic_ref(status_.is_aborted).store(1); }

void CallWatch::report_faults() {
  if (const std::optional<Error> error = mismatch()) {
    team_.fail_unless_told(*error);
  }
  const CurrentCall call = current();
  const double waited = clock_.seconds_in(call);
  if (waited > 0 && team_.is_troubled()) {
    try {
      team_.check();
    } catch (const Error& error) {
      team_.fail(error);  // A team that outlives a loss cannot finish this call.
    }
  }
  if (team_.is_troubled()) {
    return;
  }
  if (!peer_) {
    exchange_notes(call, waited > seconds_before_note);
    const bool next_is_here = heard_.is_open != 0 && !precedes(heard_.number, call.number);
    awaited_ =
        waited > seconds_before_blame && !next_is_here ? (team_.rank() + 1) % team_.size() : nobody;
  }
  const double limit = team_.context().config().get(settings::stall_warning);
  if (const std::optional<Rank> rank = awaited();
      rank && waited > limit && std::exchange(warned_of_, call.number) != call.number) {
    log_.warn("the GPU of {} has stalled for {} s, waiting for {}", team_.describe(team_.rank()),
              limit, team_.describe(*rank));
  }
}

void CallWatch::exchange_notes(CurrentCall call, bool is_stalled) {
  const Rank next = (team_.rank() + 1) % team_.size();
  while (has_completed(from_next_)) {
    heard_ = arriving_;
    from_next_->receive(next, bytes_of(arriving_));
  }
  if (!is_stalled) {
    return;
  }
  if (sent_.number != call.number && has_completed(to_previous_)) {
    sent_ = call;
    to_previous_->send((team_.rank() + team_.size() - 1) % team_.size(), bytes_of(sent_));
  }
  if (heard_.is_open != 0 && heard_.number == call.number && heard_.signature != call.signature) {
    team_.fail_unless_told(different_calls(team_.describe(team_.rank()), team_.describe(next)));
  }
}

// An error of NCCL's counts only while a call waits, since a rank that is done may close its
// connections.
std::optional<Error> CallWatch::verdict_on(double waited) {
  const std::optional<Rank> rank = awaited();
  const double grace = rank ? 0 : seconds_of_grace;
  const auto waiter = [&] { return "the GPU of " + team_.describe(team_.rank()); };
  const auto culprit = [&] { return rank ? team_.describe(*rank) : "the other ranks"; };
  if (const std::optional<Error> error = communicator_.error()) {
    nccl_failed_at_ = nccl_failed_at_.value_or(now());
    const bool may_be_a_death = !rank && error->status() == UCC_ERR_IO_ERROR;
    if (now() >
        *nccl_failed_at_ + seconds_of_grace + (may_be_a_death ? seconds_to_name_a_death : grace)) {
      return Error(error->status(),
                   fmt::format("{} was waiting for {}: {}", waiter(), culprit(), error->what()));
    }
  }
  if (waited > std::atomic_ref(status_.timeout_seconds).load() + grace) {
    return Error(UCC_ERR_TIMED_OUT,
                 fmt::format("{} timed out waiting for {}", waiter(), culprit()));
  }
  return std::nullopt;
}

void CallWatch::watch_kernels() {
  const CurrentCall call = current();
  const double waited = watchdog_clock_.seconds_in(call);
  if (team_.failure() == nullptr) {
    std::optional<Error> error = mismatch();
    if (!error && waited > 0) {
      ReleaseQueue::postpone();
      error = verdict_on(waited);
    }
    if (!error) {
      return;
    }
    team_.fail(*error);
  }
  if (call.halts != 0) {
    end_halted_process();
  }
  abort();
  team_failed_at_ = team_failed_at_.value_or(now());
  if (now() > *team_failed_at_ + seconds_before_abort) {
    communicator_.abort();
  }
}

void CallWatch::end_halted_process() {
  constexpr double seconds_to_wait_for_lock = 0.3;
  std::string cause = team_.failure()->what();
  if (const std::optional<Rank> rank = awaited()) {
    cause += ". This rank was waiting for " + team_.describe(*rank);
  }
  Context& context = team_.context();
  if (!context.mutex().try_lock_for(seconds_to_wait_for_lock)) {
    end_process(context.log(), cause);
  }
  const Context::Entered entered(context);
  end_process(team_, cause);
}

std::optional<int> CallWatch::gpu_to_await_at_exit() const {
  return team_.has_captured() && stream_failures_are_fatal(team_) ? std::optional(device_)
                                                                  : std::nullopt;
}

}  // namespace stretto::nccl
