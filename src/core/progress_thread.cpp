#include "core/progress_thread.h"

#include <sched.h>

#include <cstring>

#include "base/thread.h"
#include "core/context.h"

namespace stretto {
namespace {

constexpr std::chrono::microseconds short_nap{500};
constexpr std::chrono::microseconds long_nap{50'000};

// A yield hands a whole time slice to a caller that spins on the same CPU, waiting for its stream.
constexpr std::uint32_t turns_per_yield = 2000;

using enum Scheduler::NextTurn;

}  // namespace

ProgressThread::ProgressThread(CoreContext& context) : context_(context) {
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

// The system keeps the new binding within the job's cpuset.
void ProgressThread::unbind_from_single_cpu() {
  cpu_set_t cpus;
  if (pthread_getaffinity_np(thread_.native_handle(), sizeof cpus, &cpus) == 0 &&
      CPU_COUNT(&cpus) == 1) {
    std::memset(&cpus, 0xff, sizeof cpus);
    pthread_setaffinity_np(thread_.native_handle(), sizeof cpus, &cpus);
  }
}

void ProgressThread::run() {
  std::uint32_t busy_turns = 0;
  while (!stopping_) {
    if (const Scheduler::NextTurn next = take_turn(); next == at_once) {
      if (context_.oversubscribed() || ++busy_turns % turns_per_yield == 0) {
        std::this_thread::yield();
      }
      while (context_.lock_is_contended() && !stopping_) {
        std::this_thread::yield();
      }
    } else {
      std::unique_lock held(sleep_mutex_);
      alarm_.wait_for(held, next == soon ? short_nap : long_nap,
                      [this] { return std::exchange(woken_, false); });
    }
  }
}

Scheduler::NextTurn ProgressThread::take_turn() {
  const Context::Entered entered(context_);
  if (stopping_) {
    return whenever;
  }
  try {
    context_.scheduler().do_background_work();
  } catch (...) {
    context_.log().error("the progress thread: {}", current_error().what());
  }
  return context_.scheduler().keep_unattended_work_going();
}

}  // namespace stretto
