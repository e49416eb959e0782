#pragma once

#include <sched.h>

#include <atomic>
#include <mutex>

#include "base/clock.h"

namespace stretto {

// A recursive mutex that shows whether threads wait for it. A thread that polls in a loop would
// otherwise take it back every time before a sleeper has woken.
class Lock {
 public:
  void lock() {
    if (!mutex_.try_lock()) {
      waiters_.fetch_add(1, std::memory_order_relaxed);
      mutex_.lock();
      waiters_.fetch_sub(1, std::memory_order_relaxed);
    }
  }
  bool try_lock() { return mutex_.try_lock(); }
  bool try_lock_for(double seconds) {
    if (try_lock()) {
      return true;
    }
    waiters_.fetch_add(1, std::memory_order_relaxed);
    bool is_taken = false;
    for (const double deadline = now() + seconds; !is_taken && now() < deadline;) {
      sched_yield();
      is_taken = try_lock();
    }
    waiters_.fetch_sub(1, std::memory_order_relaxed);
    return is_taken;
  }
  void unlock() { mutex_.unlock(); }

  bool wanted() const { return waiters_.load(std::memory_order_relaxed) > 0; }

 private:
  std::recursive_mutex mutex_;
  std::atomic<int> waiters_ = 0;
};

}  // namespace stretto
