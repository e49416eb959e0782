#pragma once

#include "base/queue.h"
#include "core/task.h"

namespace stretto {

class Context;

// Set-up that progress carries along beside the tasks, such as the forming of a team.
struct Errand {
  std::string_view activity;
  Steps steps;
  double deadline = 0;
  ucc_status_t status = UCC_INPROGRESS;
  Errand* next = nullptr;
};

// Runs a context's posted tasks. `post` and `progress` enter the context themselves, and leave it
// before they publish a status or run a callback: callbacks take the caller's locks, and post
// again.
class Scheduler : Pinned {
 public:
  explicit Scheduler(Context& context) : context_(context) {}

  void post(Task& task);
  void progress();

  // For these three the caller has entered the context. The first leaves ends to `progress`.
  void keep_tasks_going();
  void start(Errand& errand);
  void cancel(Errand& errand) { errands_.remove(errand); }

 private:
  using Tasks = Queue<Task, &Task::next_>;

  Tasks advance_tasks();
  bool advance(Errand& errand);
  void publish(Task& task) const;

  Context& context_;
  Tasks running_;
  Queue<Errand> errands_;
  std::uint32_t calls_ = 0;
  std::uint32_t fruitless_calls_ = 0;
};

}  // namespace stretto
