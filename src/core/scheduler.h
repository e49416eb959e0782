#pragma once

#include <atomic>

#include "base/queue.h"
#include "core/task.h"

namespace stretto {

class Context;

// Set-up that progress carries along beside the tasks, such as the forming of a team.
struct SetupStep {
  std::string_view activity;
  Steps steps;
  double deadline = 0;
  ucc_status_t status = UCC_INPROGRESS;
  SetupStep* next = nullptr;
};

// Runs a context's posted tasks. `post` and `progress` enter the context themselves, and leave it
// before they publish a status or run a callback: callbacks take the caller's locks, and post
// again.
class Scheduler : NonMovable {
 public:
  explicit Scheduler(Context& context) : context_(context) {}

  void post(Task& task);
  void progress();

  // Makes the next call of `progress` look for faults. Any thread may call it.
  void alert() { next_fault_check_.store(0); }

  // For the rest the caller has entered the context.

  // The transports' background work and, if one is due, a fault check for faults.
  void tend();
  // These two leave ends to `progress`. The second returns whether it still has work.
  void keep_tasks_going();
  bool keep_unattended_tasks_going();
  void start(SetupStep& setup);
  void cancel(SetupStep& setup) { setups_.remove(setup); }

  using Tasks = Queue<Task, &Task::next_>;
  const Tasks& running() const { return running_; }

 private:
  bool fault_check_is_due() const;
  void leave_running(Task& task);
  Tasks advance_tasks();
  bool advance(SetupStep& setup);
  void publish(Task& task) const;
  [[gnu::cold, gnu::noinline]] void publish_failed_post(Task& task) const;

  Context& context_;
  Tasks running_;
  Queue<SetupStep> setups_;
  std::atomic<double> next_fault_check_ = 0;
  std::uint32_t calls_ = 0;
  std::uint32_t fruitless_calls_ = 0;
};

}  // namespace stretto
