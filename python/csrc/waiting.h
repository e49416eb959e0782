// Waiting for peers without holding up the interpreter.
#pragma once

#include <c10/util/FunctionRef.h>

#include <chrono>
#include <functional>
#include <optional>

namespace stretto::python {

using Clock = std::chrono::steady_clock;

// Progresses the context once, and makes the calls of `poll_in_progress`.
void progress();

// Has every `progress` call `poll`, on one thread at a time, until that returns true. It must not
// throw, and must not wait for the GIL or for a peer.
void poll_in_progress(std::function<bool()> poll);

// A progress loop with back-off. It spins while data moves, and sleeps between polls once the
// context has been idle for `spin_time`.
class Poller {
 public:
  explicit Poller(Clock::duration spin_time) : spin_time_(spin_time) {}

  void poll();
  Clock::time_point last_poll() const { return last_poll_; }

 private:
  Clock::duration spin_time_;
  Clock::time_point last_poll_ = Clock::now();
  Clock::time_point spins_until_ = last_poll_ + spin_time_;
  std::optional<Clock::duration> time_off_cpu_;  // The latest reading. A short wait takes none.
};

// Progresses the context until `is_done`, which is called without the GIL. Python's signal handlers
// run meanwhile, and what they raise is thrown from here.
void wait_until(c10::function_ref<bool()> is_done);

}  // namespace stretto::python
