#include "core/scheduler.h"

#include <sched.h>

#include <atomic>

#include "base/clock.h"
#include "config/core_settings.h"
#include "core/context.h"
#include "core/faults/fail_stop.h"
#include "core/faults/watchdog.h"
#include "core/profiler/ranges.h"
#include "core/progress_thread.h"

namespace stretto {
namespace {

// A few microseconds: a peer that is on time answers within them, and the caller's own wait loop,
// which in MPI polls every transport it has, is then never entered.
constexpr int polls_in_post = 400;

// With cores shared, each of these is a turn for the others. Waiting here also spares the turn that
// Open MPI's loop gives away even when the request has just ended.
constexpr int turns_in_post = 50;

// Transports that no task waits on are polled this rarely, since some need a system call for it.
constexpr std::uint32_t calls_per_tending = 128;

// With a core to itself a rank spins, but not for ever: other programs may hold its peers' cores.
constexpr std::uint32_t fruitless_calls_before_yielding = 2000;

constexpr double seconds_between_fault_checks = 0.1;

// Such a call can end with no sign of life from any other rank.
bool only_sends(const Call& call) {
  if (call.moves_nothing || !has_root(call.op)) {
    return call.moves_nothing;
  }
  const bool spreads = call.op == Op::bcast || call.op == Op::fanout || call.op >= Op::scatter;
  return spreads == (call.root == call.group.rank);
}

// Open MPI would return success from MPI_Wait, or run the call again on this rank alone.
[[gnu::cold, gnu::noinline]] void exit_if_wanted(const Task& task) {
  const Context& context = task.team().context();
  enum Choice : std::uint8_t { automatic, always };
  const auto choice = context.config().get(settings::exit_on_failure);
  const std::string& caller = context.config().prefix();
  if (choice == always || (choice == automatic && (caller == "OMPI" || caller == "OSHMEM"))) {
    end_process(context.log(), fmt::format("{} has failed", task.describe()));
  }
}

}  // namespace

void Scheduler::post(Task& task) {
  {
    const Context::Entered entered(context_);
    std::atomic_ref(task.status).store(UCC_INPROGRESS, std::memory_order_relaxed);
    if (profiler::attached) [[unlikely]] {
      profiler::open_range(task);
    }
    task.begin();
    if (only_sends(task.call()) && fault_check_is_due()) [[unlikely]] {
      tend();
    }
    if (context_.trace().shows(LogLevel::debug)) [[unlikely]] {
      context_.trace().debug("posted {}", task.describe());
    }
    int polls_left = !task.call().poll_in_post   ? 1
                     : context_.oversubscribed() ? turns_in_post
                                                 : polls_in_post;
    while (task.advance() == UCC_INPROGRESS) {
      if (--polls_left == 0) {
        leave_running(task);
        return;
      }
      if (context_.oversubscribed()) {
        sched_yield();
      }
    }
  }
  if (task.result_ != UCC_OK) [[unlikely]] {
    return publish_failed_post(task);
  }
  publish(task);
}

// A caller that orders its work on a stream may never look at the request.
void Scheduler::publish_failed_post(Task& task) const {
  const bool post_fails = task.call().stream && stream_failures_are_fatal(task.team());
  const Error error = *task.error();
  publish(task);
  if (post_fails) {
    throw Error(error);
  }
}

void Scheduler::leave_running(Task& task) {
  running_.push(task);
  if (context_.progress_thread() != nullptr && task.runs_unattended()) {
    context_.progress_thread()->wake();
  }
}

bool Scheduler::fault_check_is_due() const {
  return roughly_now() >= next_fault_check_.load(std::memory_order_relaxed);
}

[[gnu::noinline]] void Scheduler::tend() {
  context_.tend_transports();
  if (fault_check_is_due()) {
    next_fault_check_.exchange(roughly_now() + seconds_between_fault_checks);
    context_.watchdog().check_faults();
  }
}

void Scheduler::progress() {
  if (context_.lock_is_contended()) [[unlikely]] {
    sched_yield();
    return;
  }
  Tasks ended;
  bool gives_way = false;
  {
    const Context::Entered entered(context_);
    if (++calls_ % calls_per_tending == 0 || fault_check_is_due()) {
      tend();
    }
    if (running_.empty() && setups_.empty()) {
      return;
    }
    ended = advance_tasks();
    const bool errand_ended =
        setups_.take_first([this](SetupStep& setup) { return advance(setup); }) != nullptr;
    fruitless_calls_ = ended.empty() && !errand_ended ? fruitless_calls_ + 1 : 0;
    gives_way =
        fruitless_calls_ > (context_.oversubscribed() ? 0 : fruitless_calls_before_yielding);
  }
  while (Task* task = ended.pop()) {
    publish(*task);
  }
  if (gives_way) {
    sched_yield();
  }
}

Scheduler::Tasks Scheduler::advance_tasks() {
  Tasks ended;
  Tasks waiting = std::exchange(running_, {});
  while (Task* task = waiting.pop()) {
    (task->advance() == UCC_INPROGRESS ? running_ : ended).push(*task);
  }
  return ended;
}

void Scheduler::keep_tasks_going() {
  for (Task& task : running_) {
    task.advance();
  }
}

// The others are advanced too, since transports may run their tasks in turn. A device's own
// tasks are not: they need no help, and their driver calls could block this thread.
bool Scheduler::keep_unattended_tasks_going() {
  bool has_work = false;
  for (Task& task : running_) {
    has_work = (task.runs_unattended() && task.advance() == UCC_INPROGRESS) || has_work;
  }
  for (Task& task : running_) {
    if (has_work && !task.follows_stream()) {
      task.advance();
    }
  }
  return has_work;
}

void Scheduler::start(SetupStep& setup) {
  setup.deadline = now() + context_.setup_timeout();
  if (!advance(setup)) {
    setups_.push(setup);
  }
}

// Returns whether the set-up has ended.
bool Scheduler::advance(SetupStep& setup) {
  try {
    if (!setup.steps.advance()) {
      if (now() < setup.deadline) {
        return false;
      }
      fail(UCC_ERR_TIMED_OUT, "some rank did not take part within UCC_SETUP_TIMEOUT");
    }
    setup.status = UCC_OK;
  } catch (...) {
    const Error error = current_error();
    context_.log().error("{} failed: {}", setup.activity, error.what());
    setup.status = error.status();
  }
  setup.steps = {};
  return true;
}

// Another thread may finalize the task as soon as it sees the status.
void Scheduler::publish(Task& task) const {
  const ucc_coll_callback_t callback = task.call().callback;
  const ucc_status_t result = task.result_;
  if (context_.trace().shows(LogLevel::debug)) [[unlikely]] {
    context_.trace().debug("ended {}: {}", task.describe(), ucc_status_string(result));
  }
  if (profiler::attached) [[unlikely]] {
    profiler::close_range(task);
  }
  if (result != UCC_OK) [[unlikely]] {
    exit_if_wanted(task);
  }
  std::atomic_ref(task.status).store(result, std::memory_order_release);
  if (callback.cb != nullptr) [[unlikely]] {
    callback.cb(callback.data, result);
  }
}

}  // namespace stretto
