#include "core/progress_thread.h"

#include "base/thread.h"
#include "core/context.h"

namespace stretto {
namespace {

constexpr std::chrono::milliseconds nap{50};

}  // namespace

ProgressThread::ProgressThread(Context& context) : context_(context) {
  thread_ = start_thread("stretto", [this] { run(); });
}

ProgressThread::~ProgressThread() {
  stop();
  wake();
  thread_.join();
}

void ProgressThread::wake() {
  {
    const std::lock_guard held(sleep_mutex_);
    woken_ = true;
  }
  alarm_.notify_one();
}

void ProgressThread::run() {
  while (!stopping_) {
    if (take_turn()) {
      do {
        std::this_thread::yield();
      } while (context_.lock_is_contended() && !stopping_);
    } else {
      std::unique_lock held(sleep_mutex_);
      alarm_.wait_for(held, nap, [this] { return std::exchange(woken_, false); });
    }
  }
}

// Returns whether some task needs another turn at once.
bool ProgressThread::take_turn() {
  const Context::Entered entered(context_);
  if (stopping_) {
    return false;
  }
  try {
    context_.scheduler().tend();
  } catch (...) {
    context_.log().error("the progress thread: {}", current_error().what());
  }
  return context_.scheduler().keep_unattended_tasks_going();
}

}  // namespace stretto
