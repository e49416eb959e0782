#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "csrc/operation.h"
#include "csrc/waiting.h"

namespace stretto::python {

// The background thread that progresses the operations that no caller is waiting for, and runs
// their futures' callbacks.
class ProgressThread {
 public:
  static ProgressThread& instance();

  // Takes over `operation` unless it has ended.
  void watch(std::shared_ptr<Operation> operation);
  // The caller does the polling, and the thread keeps out of its way.
  void wait_until(c10::function_ref<bool()> is_done);
  // Whether the calling thread is this one, or is inside `wait_until`. Either may be the only one
  // that polls.
  bool relies_on_caller() const;
  // Before the interpreter goes. Operations that are still open are left as they are.
  void stop();

 private:
  using Operations = std::vector<std::shared_ptr<Operation>>;

  void run();
  bool take_incoming(Clock::duration sleep_time);

  std::mutex mutex_;
  std::condition_variable wake_;
  Operations incoming_;
  bool is_asleep_ = false;
  bool is_stopping_ = false;
  std::thread thread_;
  std::atomic<int> waiters_ = 0;
  Operations open_;  // The thread's own.
};

}  // namespace stretto::python
