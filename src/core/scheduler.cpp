#include "core/scheduler.h"

#include <sched.h>

#include <atomic>

#include "base/clock.h"
#include "component/fail_stop.h"
#include "core/profiler/hooks.h"
#include "core/progress_thread.h"
#include "core/team/team.h"

namespace stretto {
namespace {

// A few microseconds: a peer that is on time answers within them, and the caller's own wait loop,
// which in MPI polls every transport it has, is then never entered.
constexpr int polls_in_post = 400;

// With cores shared, each of these is a turn for the others. Waiting here also spares the turn that
// Open MPI's loop gives away even when the request has just ended.
constexpr int turns_in_post = 50;

// Transports that no task waits on are polled this rarely, since some need a system call for it.
constexpr std::uint32_t calls_per_background_round = 128;

// With a core to itself a rank spins, but not for ever: other programs may hold its peers' cores.
constexpr std::uint32_t fruitless_calls_before_yielding = 2000;

constexpr double seconds_between_fault_checks = 0.1;

// Such a call can end with no sign of life from any other rank.
bool only_sends(const Call& call) {
  constexpr unsigned spreading =
      UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_FANOUT | UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_SCATTERV;
  constexpr unsigned collecting =
      UCC_COLL_TYPE_FANIN | UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_REDUCE;
  const unsigned types = call.root == call.group.rank ? spreading : collecting;
  return call.moves_nothing || (types >> static_cast<unsigned>(call.op) & 1) != 0;
}

[[gnu::cold, gnu::noinline]] void exit_if_wanted(const Task& task) {
  const Context& context = task.team().context();
  if (all_failures_are_fatal(context)) {
    end_process(context.log(), fmt::format("{} has failed", task.describe()));
  }
}

}  // namespace

void Scheduler::post(Task& task) {
  if (task.call().stream) [[unlikely]] {
    await_start_on_stream(task);
  }
  {
    const Context::Entered entered(context_);
    std::atomic_ref(task.status).store(UCC_INPROGRESS, std::memory_order_relaxed);
    if (profiler::is_attached()) [[unlikely]] {
      profiler::note_post(task);
    }
    task.begin();
    if (only_sends(task.call()) && fault_check_is_due()) [[unlikely]] {
      do_background_work();
    }
    if (context_.trace().shows(LogLevel::debug)) [[unlikely]] {
      context_.trace().debug("posted {}", task.describe());
    }
    if (!task.complete_as_drafted() && !poll_in_post(task)) {
      leave_running(task);
      return;
    }
  }
  if (task.result_ != UCC_OK) [[unlikely]] {
    return publish_failed_post(task);
  }
  publish(task);
}

// Returns whether the run has a result.
[[gnu::flatten]] bool Scheduler::poll_in_post(Task& task) const {
  int polls_left = !task.call().poll_in_post   ? 1
                   : context_.oversubscribed() ? turns_in_post
                                               : polls_in_post;
  while (task.advance() == UCC_INPROGRESS) {
    if (--polls_left == 0) {
      return false;
    }
    if (context_.oversubscribed()) {
      sched_yield();
    }
  }
  return true;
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
  if (context_.progress_thread() != nullptr && (task.is_held_back_ || task.runs_unattended())) {
    context_.progress_thread()->wake();
  }
}

bool Scheduler::fault_check_is_due() const {
  return roughly_now() >= next_fault_check_.load(std::memory_order_relaxed);
}

[[gnu::noinline]] void Scheduler::do_background_work() {
  context_.progress_transports();
  if (Profile* profile = context_.profile()) [[unlikely]] {
    profile->background_progress();
  }
  if (fault_check_is_due()) {
    next_fault_check_.exchange(roughly_now() + seconds_between_fault_checks);
    context_.fault_monitor().check_faults();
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
    // Set-up waits for messages that only the background work delivers.
    const bool is_setting_up = !transport_set_ups_.empty();
    const std::uint32_t call = progress_calls() + 1;
    calls_.store(call, std::memory_order_relaxed);
    if (call % calls_per_background_round == 0 || fault_check_is_due() || is_setting_up) {
      do_background_work();
    }
    if (is_setting_up) [[unlikely]] {
      transport_set_ups_.advance();
    }
    if (running_.empty() && creations_.empty()) {
      return;
    }
    ended = advance_tasks();
    const bool creation_ended = creations_.take_first([this](TeamCreation& creation) {
      return advance(creation);
    }) != nullptr;
    fruitless_calls_ = ended.empty() && !creation_ended ? fruitless_calls_ + 1 : 0;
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

void Scheduler::wait_until(const std::function<bool()>& is_done) {
  while (true) {
    {
      const Context::Entered entered(context_);
      if (is_done()) {
        return;
      }
      do_background_work();
      keep_going();
    }
    sched_yield();
  }
}

[[gnu::noinline]] void Scheduler::await_start_on_stream(Task& task, std::uint32_t earlier_posts) {
  {
    const Context::Entered entered(context_);
    if (!task.may_start_late_ && task.core_team().order().posts.empty()) [[likely]] {
      return;
    }
    task.predict_number(earlier_posts);
    task.is_held_back_ = true;
    blocked_posts_.push(task);
  }
  block_until_start(task);
}

void Scheduler::block_until_start(Task& task) {
  std::optional<Error> refusal;
  try {
    wait_until([&task] { return task.may_start_on_stream(); });
  } catch (...) {
    refusal = current_error();
  }
  const Context::Entered entered(context_);
  blocked_posts_.remove(task);
  task.is_held_back_ = false;
  CoreTeam& team = task.core_team();
  const std::uint64_t domain = task.call().domain;
  const bool was_refused = std::exchange(task.was_refused_at_post_, refusal.has_value());
  if (refusal && !was_refused) {
    team.refusals().take_back_init(domain);
    team.note_refusal(domain, *refusal);
  } else if (!refusal && was_refused) {
    team.refusals().note_init(domain);
  }
  if (refusal) {
    throw Error(*refusal);
  }
}

bool Scheduler::has_unstarted_gpu_calls() const {
  for (const Task& task : running_) {
    if (task.is_held_back_ && task.call().memory != MemoryKind::host) {
      return true;
    }
  }
  return transport_set_ups_.has_waiters();
}

void Scheduler::keep_going() {
  transport_set_ups_.advance();
  for (Task& task : running_) {
    task.advance();
  }
}

// Other tasks are advanced too, since transports may run theirs in turn. A device's own tasks are
// not, once they have started: they need no help, and their driver calls could block this thread.
Scheduler::NextTurn Scheduler::keep_unattended_work_going() {
  if (!context_.device_memory().holds_a_stream()) {
    transport_set_ups_.advance();
  }
  bool is_waiting = !transport_set_ups_.empty();
  bool has_work = false;
  for (Task& task : running_) {
    if (task.is_held_back_) {
      task.advance();
      is_waiting = is_waiting || task.is_held_back_;
    }
    has_work = (task.runs_unattended() && task.advance() == UCC_INPROGRESS) || has_work;
  }
  for (Task& task : running_) {
    if (has_work && !task.follows_stream()) {
      task.advance();
    }
  }
  return has_work ? NextTurn::at_once : is_waiting ? NextTurn::soon : NextTurn::whenever;
}

void Scheduler::start(TeamCreation& creation) {
  creation.deadline = now() + context_.setup_timeout();
  if (!advance(creation)) {
    creations_.push(creation);
  }
}

// Returns whether it has ended.
bool Scheduler::advance(TeamCreation& creation) {
  try {
    if (!creation.steps.advance()) {
      if (now() < creation.deadline) {
        return false;
      }
      fail(UCC_ERR_TIMED_OUT, "some rank did not take part within UCC_SETUP_TIMEOUT");
    }
    creation.status = UCC_OK;
  } catch (...) {
    const Error error = current_error();
    context_.log().error("team creation failed: {}", error.what());
    creation.status = error.status();
  }
  creation.steps = {};
  return true;
}

// Another thread may finalize the task as soon as it sees the status.
void Scheduler::publish(Task& task) const {
  const ucc_coll_callback_t callback = task.call().callback;
  const ucc_status_t result = task.result_;
  if (context_.trace().shows(LogLevel::debug)) [[unlikely]] {
    context_.trace().debug("ended {}: {}", task.describe(), ucc_status_string(result));
  }
  if (profiler::is_attached()) [[unlikely]] {
    profiler::note_end(task, result == UCC_OK);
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
