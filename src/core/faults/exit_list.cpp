#include "core/faults/exit_list.h"

#include <unistd.h>

#include <cstdlib>

#include "core/context.h"
#include "core/faults/lookout.h"
#include "core/progress_thread.h"

namespace stretto {
namespace {

constexpr double seconds_to_wait_for_lock = 0.2;

struct ExitList {
  std::mutex mutex;
  std::vector<Context*> contexts;
};

// Never destroyed: a context may be, from a later exit handler.
ExitList& exit_list() {
  static auto* const list = new ExitList;
  return *list;
}

void take_leave(Context& context) {
  context.lookout().peers().show_farewell(true);
  if (context.progress_thread() == nullptr) {
    return;
  }
  context.progress_thread()->stop();
  if (!context.mutex().try_lock_for(seconds_to_wait_for_lock)) {
    return;
  }
  const std::lock_guard held(context.mutex(), std::adopt_lock);
  // A signal handler that calls exit may have interrupted the library.
  if (!Pool::is_any_current()) {
    const Context::Entered entered(context);
    context.lookout().spread_news();
    context.lookout().peers().set_at_work(false);
  }
}

void on_exit_of_process() {
  const std::unique_lock held(exit_list().mutex, std::try_to_lock);
  if (held) {
    for (Context* context : exit_list().contexts) {
      if (context->self().location.pid == getpid()) {  // A forked child inherits the list.
        take_leave(*context);
      }
    }
  }
}

}  // namespace

void remember_until_exit(Context& context) {
  [[maybe_unused]] static const int registered = std::atexit(on_exit_of_process);
  const std::lock_guard held(exit_list().mutex);
  exit_list().contexts.push_back(&context);
}

void forget_before_exit(Context& context) {
  const std::lock_guard held(exit_list().mutex);
  std::erase(exit_list().contexts, &context);
}

}  // namespace stretto
