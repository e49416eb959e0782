#include "csrc/waiting.h"

#include <pybind11/pybind11.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <list>
#include <mutex>
#include <thread>

#include "csrc/context.h"
#include "csrc/error.h"

namespace stretto::python {
namespace {

using namespace std::chrono_literals;

// Progress does not say whether it moved data, but an idle call is much shorter than this.
constexpr auto busy_poll = 20us;
// A busy call earns this many times its length in spinning, so a fault check earns little.
constexpr int spin_per_work = 20;
constexpr auto shortest_sleep = 50us;
constexpr auto longest_sleep = 250us;
constexpr int idleness_per_sleep = 100;
// A waiter spins through a peer's usual lateness. One that writes a checkpoint does not cost a
// core.
constexpr auto waiter_spin_time = 20ms;
constexpr auto between_signal_checks = 50ms;

// Since an arbitrary moment. It takes a system call.
Clock::duration time_off_cpu() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return Clock::now().time_since_epoch() - std::chrono::seconds(used.tv_sec) -
         std::chrono::nanoseconds(used.tv_nsec);
}

void run_signal_handlers() {
  if (gettid() != getpid()) {  // Python runs them on the main thread only.
    return;
  }
  const pybind11::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) {
    throw pybind11::error_already_set();
  }
}

// What `poll_in_progress` was given. A thread takes all of it out while it makes the calls.
class Polls {
 public:
  using List = std::list<std::function<bool()>>;

  void add(List polls) {
    const std::lock_guard lock(mutex_);
    list_.splice(list_.end(), polls);
    is_empty_ = list_.empty();
  }

  void run() {
    if (is_empty_) {
      return;
    }
    List ended;  // Dropping one may destroy a team, which takes long, so the rest go back first.
    List open = take();
    for (auto next = open.begin(); next != open.end();) {
      if (const auto poll = next++; (*poll)()) {
        ended.splice(ended.end(), open, poll);
      }
    }
    add(std::move(open));
  }

 private:
  List take() {
    const std::lock_guard lock(mutex_);
    is_empty_ = true;
    return std::exchange(list_, {});
  }

  std::mutex mutex_;
  List list_;
  std::atomic<bool> is_empty_ = true;
};

Polls& polls() {
  static auto* const all = new Polls;  // Other threads may go on during exit.
  return *all;
}

}  // namespace

void progress() {
  check(ucc_context_progress(context()));
  polls().run();
}

void poll_in_progress(std::function<bool()> poll) { polls().add({std::move(poll)}); }

// An idle call is long too if it gives the core to another thread, so only time on the CPU counts.
void Poller::poll() {
  if (last_poll_ > spins_until_) {
    std::this_thread::sleep_for(std::clamp<Clock::duration>(
        (last_poll_ - spins_until_) / idleness_per_sleep, shortest_sleep, longest_sleep));
    time_off_cpu_ = time_off_cpu();
  }
  const Clock::time_point start = Clock::now();
  progress();
  last_poll_ = Clock::now();
  if (last_poll_ - start <= busy_poll) {
    return;
  }
  if (const auto before = std::exchange(time_off_cpu_, time_off_cpu())) {
    const Clock::duration work = last_poll_ - start - (*time_off_cpu_ - *before);
    if (work > busy_poll) {
      spins_until_ =
          std::max(spins_until_, last_poll_ + std::min(spin_time_, work * spin_per_work));
    }
  }
}

void wait_until(c10::function_ref<bool()> is_done) {
  std::optional<pybind11::gil_scoped_release> released;
  if (PyGILState_Check() != 0) {
    released.emplace();
  }
  Poller poller(waiter_spin_time);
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
