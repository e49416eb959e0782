#pragma once

#include "base/queue.h"
#include "core/task.h"

namespace stretto {

class Context;

// Runs a context's posted tasks. Both calls enter the context themselves, and leave it before they
// publish a status or run a callback, since callbacks take the caller's locks and post again.
class Scheduler : Pinned {
 public:
  explicit Scheduler(Context& context) : context_(context) {}

  void post(Task& task);
  void progress();

 private:
  using Tasks = Queue<Task, &Task::next_>;

  void retire(Task& task);
  static void publish(Task& task);
  bool should_yield(bool any_ended);

  Context& context_;
  Tasks running_;
  std::uint32_t calls_ = 0;
  std::uint32_t fruitless_calls_ = 0;
};

}  // namespace stretto
