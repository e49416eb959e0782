#include "core/progress_thread.h"

#include <pthread.h>

#include <csignal>

#include "core/context.h"

namespace stretto {
namespace {

constexpr std::chrono::milliseconds nap{50};

// A thread inherits its mask, and the program's signals are meant for its own threads.
class SignalsBlocked : Pinned {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

ProgressThread::ProgressThread(Context& context) : context_(context) {
  const SignalsBlocked blocked;
  thread_ = std::thread([this] { run(); });
  pthread_setname_np(thread_.native_handle(), "stretto");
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
      } while (context_.lock_is_wanted() && !stopping_);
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
