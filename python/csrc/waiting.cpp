#include "csrc/waiting.h"

#include <pybind11/pybind11.h>
#include <unistd.h>

#include <optional>
#include <thread>

#include "csrc/error.h"

namespace stretto::python {
namespace {

using namespace std::chrono_literals;

// Progress does not say whether it moved data, but an idle call is much shorter than this.
constexpr auto busy_poll = 20us;
constexpr auto nap = 50us;
// A peer's usual lateness is spun through. One that writes a checkpoint does not cost a core.
constexpr auto waiter_patience = 20ms;
constexpr auto between_signal_checks = 50ms;

void run_signal_handlers() {
  if (gettid() != getpid()) {  // Python runs them on the main thread only.
    return;
  }
  const pybind11::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) {
    throw pybind11::error_already_set();
  }
}

}  // namespace

void Poller::poll() {
  if (last_poll_ - last_movement_ > patience_) {
    std::this_thread::sleep_for(nap);
  }
  const Clock::time_point start = Clock::now();
  check(ucc_context_progress(context_));
  last_poll_ = Clock::now();
  if (last_poll_ - start > busy_poll) {
    last_movement_ = last_poll_;
  }
}

void wait_until(ucc_context_h context, c10::function_ref<bool()> is_done) {
  std::optional<pybind11::gil_scoped_release> released;
  if (PyGILState_Check() != 0) {
    released.emplace();
  }
  Poller poller(context, waiter_patience);
  Clock::time_point last_check = poller.last_poll();
  while (!is_done()) {
    poller.poll();
    if (poller.last_poll() - last_check > between_signal_checks) {
      run_signal_handlers();
      last_check = Clock::now();
    }
  }
}

}  // namespace stretto::python
