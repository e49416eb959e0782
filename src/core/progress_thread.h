// Checks a context for faults, and advances its stream work, while the caller is busy elsewhere.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "core/scheduler.h"

namespace stretto {

class CoreContext;

// A context's background thread.
class ProgressThread : NonMovable {
 public:
  explicit ProgressThread(CoreContext& context);
  // The caller has not entered the context.
  ~ProgressThread();

  bool is_current() const { return std::this_thread::get_id() == thread_.get_id(); }
  void wake();
  // The thread inherits its creator's binding, and would take turns with a caller that spins.
  void unbind_from_single_cpu();
  // Does not block. Once the thread has next left the context, it does no more work there.
  void stop() { stopping_ = true; }

 private:
  void run();
  // Returns whether it was woken.
  bool nap(std::chrono::microseconds length);
  void wait_while_caller_polls();
  Scheduler::NextTurn take_turn();

  CoreContext& context_;
  std::atomic<bool> stopping_ = false;
  std::mutex sleep_mutex_;
  std::condition_variable alarm_;
  bool woken_ = false;
  std::uint32_t calls_seen_ = 0;
  std::thread thread_;
};

}  // namespace stretto
