// The cold half of Task: comparing arguments, and ending a run that has gone wrong.
#include <algorithm>
#include <cstring>

#include "core/context.h"
#include "core/faults/fail_stop.h"
#include "core/faults/task_fault_state.h"
#include "core/faults/watchdog.h"

namespace stretto {
namespace {

template <class Kind>
bool current_error_is() {
  try {
    throw;
  } catch (const Kind&) {
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

TaskFaultState& Task::fault_state() {
  if (fault_state_ == nullptr) {
    fault_state_ = new TaskFaultState;
  }
  return *fault_state_;
}

void Task::drop_fault_state() { delete std::exchange(fault_state_, nullptr); }

const Error* Task::error() const {
  return fault_state_ != nullptr && fault_state_->error ? &*fault_state_->error : nullptr;
}

Steps Task::start_slowly() {
  if (team_.is_closed_) {
    throw RequestError(UCC_ERR_INVALID_PARAM, "the context has been destroyed");
  }
  return team_.compares_arguments_ ? compare_and_run() : start();
}

// A stream's work cannot wait for the comparison, since it must be queued during post. Others are
// held back, and start in the order of their posts, on which transports rely.
Steps Task::compare_and_run() {
  if (is_local(call_.op)) {
    co_await run();
    co_return;
  }
  Steps running;
  if (follows_stream()) {
    team_.context().run_to_end(until([this] { return !is_behind_held_task(); }), "UCC_CHECK");
    running = start();
    running.advance();
  }
  fault_state().is_held_back = !follows_stream();
  co_await fault_state().check.emplace(*this).run();
  if (fault_state().is_held_back) {
    co_await Until([this] { return !is_behind_held_task(); });
    fault_state().is_held_back = false;
    running = start();
  }
  co_await running;
}

bool Task::is_behind_held_task() const {
  if (matches_by_init(call_.domain)) {
    return false;
  }
  for (const Task& other : team_.context().scheduler().running()) {
    if (&other == this) {
      break;
    }
    if (other.domain_key_ == domain_key_ && other.result_ == UCC_INPROGRESS &&
        other.fault_state_ != nullptr && other.fault_state_->is_held_back) {
      return true;
    }
  }
  return false;
}

void Task::throw_team_error() const {
  try {
    team_.check(is_expert(call_.op));
  } catch (const Error& error) {
    const std::string awaited = describe_awaited();
    fail(error.status(), "{}{}", error.what(),
         awaited.empty() ? "" : ". This rank was" + awaited.substr(1));
  }
}

void Task::record_failure() noexcept {
  Error cause = current_error();
  const bool ends_team = !current_error_is<RequestError>();
  Watchdog& watchdog = team_.context().watchdog();
  // A peer that has given up or gone may have said why.
  if (ends_team && (cause.status() == UCC_ERR_IO_ERROR || cause.status() == UCC_ERR_NO_MESSAGE)) {
    watchdog.read_control_messages();
    const Error* reason = team_.failure();
    if (reason != nullptr && std::strstr(cause.what(), reason->what()) == nullptr) {
      cause = {reason->status(), fmt::format("the team has failed: {}", reason->what())};
    }
  }
  const Error& error =
      fault_state().error.emplace(cause.status(), fmt::format("{}: {}", describe(), cause.what()));
  result_ = error.status();
  fault_state().check.reset();
  team_.history_.add(record());
  if (current_error_is<RunRefused>()) {
    team_.refusals_.add_run(record());
  }
  if (!ends_team) {
    team_.context().log().error("{}", error.what());
    return;
  }
  team_.fail({result_, fmt::format("{} #{} on {}: {}", name_of(call_.op), sequence_,
                                   team_.describe(team_.rank()), cause.what())});
  watchdog.broadcast_faults();
  if (!team_.is_subteam() && !team_.failure_is_logged_) {
    team_.context().log().error("{}", error.what());
    team_.log_history_once();
  }
}

// Closing the task would let its stream go on.
void Task::stop_if_on_stream() const {
  if (call_.stream && team_.failure() != nullptr && stream_failures_are_fatal(team_)) {
    end_process(team_, team_.failure()->what());
  }
}

std::vector<Rank> Task::awaited() const {
  std::vector<Rank> ranks;
  if (fault_state_ != nullptr && fault_state_->check) {
    fault_state_->check->channel().list_awaited(ranks);
  }
  if (ranks.empty() && (fault_state_ == nullptr || !fault_state_->is_held_back)) {
    list_awaited(ranks);
  }
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

std::string Task::describe_awaited() const {
  constexpr std::size_t most_named = 8;
  const std::vector<Rank> ranks = awaited();
  std::string text;
  for (std::size_t index = 0; index < std::min(ranks.size(), most_named); ++index) {
    text += (index == 0 ? ", waiting for " : ", ") + team_.describe(ranks[index]);
  }
  return ranks.size() > most_named ? fmt::format("{} and {} more", text, ranks.size() - most_named)
                                   : text;
}

}  // namespace stretto
