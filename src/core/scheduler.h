#pragma once

#include <atomic>
#include <functional>

#include "base/queue.h"
#include "component/task.h"
#include "core/transport_set_ups.h"

namespace stretto {

class CoreContext;

// A team creation in flight, which `progress` advances along with the tasks.
struct TeamCreation {
  Steps steps;
  double deadline = 0;
  ucc_status_t status = UCC_INPROGRESS;
  TeamCreation* next = nullptr;
};

// Runs a context's posted tasks, and the set-up that goes on beside them.
class Scheduler : NonMovable {
 public:
  explicit Scheduler(CoreContext& context) : context_(context), transport_set_ups_(context) {}

  // `post` and `progress` enter the context themselves, and leave it before they publish a status
  // or run a callback: callbacks take the caller's locks, and post again.
  void post(Task& task);
  void progress();

  // Blocks until `is_done`, which is called with the context entered, and progresses all work
  // meanwhile. Only an API function that must block may call it, and never from inside the context.
  void wait_until(const std::function<bool()>& is_done);
  // Stream-ordered work must be enqueued before its post returns, so the post blocks here until the
  // task can start. An exception refuses the call, as an error in init does. `earlier_posts` counts
  // the posts of the same batch that will take a sequence number in the task's domain before it.
  void await_start_on_stream(Task& task, std::uint32_t earlier_posts = 0);

  // Makes the next call of `progress` run a fault check. Thread-safe.
  void alert() { next_fault_check_.store(0); }

  // The functions below need the context entered.

  // The transports' background work and, if one is due, a fault check.
  void do_background_work();
  // Advances all tasks and set-up, but leaves publishing their completion to `progress`.
  void keep_going();
  // The progress thread's form of `keep_going`. It returns when it should be called again.
  enum class NextTurn : std::uint8_t { at_once, soon, whenever };
  NextTurn keep_unattended_work_going();

  void start(TeamCreation& creation);
  void cancel(TeamCreation& creation) { creations_.remove(creation); }
  TransportSetUps& transport_set_ups() { return transport_set_ups_; }

  std::uint32_t progress_calls() const { return calls_.load(std::memory_order_relaxed); }

  // Whether some GPU call, posted or not, still needs set-up or the start of its run.
  bool has_unstarted_gpu_calls() const;
  // For an open task: whether only publishing its status is left.
  static bool has_ended(Task& task) { return task.result_ != UCC_INPROGRESS && task.close(); }
  bool has_open_tasks() const { return !running_.empty() || !blocked_posts_.empty(); }
  template <class Visit>
  void for_each_open_task(Visit visit) const {
    for (const Tasks* tasks : {&running_, &blocked_posts_}) {
      for (Task& task : *tasks) {
        visit(task);
      }
    }
  }

 private:
  using Tasks = Queue<Task, &Task::next_>;

  bool fault_check_is_due() const;
  [[gnu::noinline]] bool poll_in_post(Task& task) const;
  void leave_running(Task& task);
  [[gnu::cold, gnu::noinline]] void block_until_start(Task& task);
  Tasks advance_tasks();
  bool advance(TeamCreation& creation);
  void publish(Task& task) const;
  [[gnu::cold, gnu::noinline]] void publish_failed_post(Task& task) const;

  CoreContext& context_;
  Tasks running_;
  Tasks blocked_posts_;  // Their callers are in `await_start_on_stream`.
  Queue<TeamCreation> creations_;
  TransportSetUps transport_set_ups_;
  std::atomic<double> next_fault_check_ = 0;
  std::atomic<std::uint32_t> calls_ = 0;  // Calls of `progress`.
  std::uint32_t fruitless_calls_ = 0;     // Consecutive ones that had work and completed none.
};

}  // namespace stretto
