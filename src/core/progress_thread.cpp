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
    if (const Scheduler::NextTurn next = take_turn(); next != at_once) {
      nap(next == soon ? short_nap : long_nap);
      continue;
    }
    if (context_.oversubscribed() || ++busy_turns % turns_per_yield == 0) {
      std::this_thread::yield();
    }
    while (context_.lock_is_contended() && !stopping_) {
      std::this_thread::yield();
    }
    // A held stream should not wait out a nap.
    if (!context_.device_memory().holds_a_stream()) {
      wait_while_caller_polls();
    }
  }
}

bool ProgressThread::nap(std::chrono::microseconds length) {
  std::unique_lock held(sleep_mutex_);
  return alarm_.wait_for(held, length, [this] { return std::exchange(woken_, false); });
}

// Such a caller does the work itself, and each time that the lock changes hands costs a wake-up.
void ProgressThread::wait_while_caller_polls() {
  constexpr std::chrono::microseconds interval{100};
  constexpr int max_naps = 100;  // The work may have ended meanwhile.
  for (int naps = 0; naps < max_naps; ++naps) {
    const std::uint32_t calls = context_.scheduler().progress_calls();
    const bool has_polled = std::exchange(calls_seen_, calls) != calls;
    if ((!has_polled && std::unique_lock(context_.mutex(), std::try_to_lock)) || nap(interval)) {
      return;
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
