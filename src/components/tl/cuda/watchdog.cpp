#include "components/tl/cuda/watchdog.h"

#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "base/thread.h"
#include "components/tl/cuda/binding.h"
#include "core/faults/exit_list.h"

namespace stretto::gpu {
namespace {

constexpr std::chrono::milliseconds nap{20};

class KernelWatchdog {
 public:
  // Never destroyed: its thread lasts as long as the process.
  static KernelWatchdog& instance() {
    static auto* const watchdog = new KernelWatchdog;
    return *watchdog;
  }

  void add(Binding& binding) {
    const std::lock_guard lock(mutex_);
    bindings_.push_back(&binding);
    added_.notify_one();
  }

  void remove(Binding& binding) {
    const std::lock_guard lock(mutex_);
    std::erase(bindings_, &binding);
  }

 private:
  KernelWatchdog() {
    start_thread("stretto-watch", [this] { run(); }).detach();
    on_exit([](int status, void* self) { static_cast<KernelWatchdog*>(self)->before_exit(status); },
            this);
    finish_stream_calls_at_exit();
  }

  [[noreturn]] void run() {
    std::unique_lock lock(mutex_);
    while (true) {
      added_.wait(lock, [this] { return !bindings_.empty(); });
      for (Binding* binding : bindings_) {
        binding->watch_kernels();
      }
      added_.wait_for(lock, nap);
    }
  }

  // A replay that has yet to fail must not be taken for one that succeeded.
  void before_exit(int status) {
    if (status != EXIT_SUCCESS || getpid() != process_) {
      return;
    }
    std::unique_lock lock(mutex_);
    const std::vector<Binding*> bindings = bindings_;
    lock.unlock();
    for (Binding* binding : bindings) {
      binding->before_exit();
    }
  }

  pid_t process_ = getpid();
  std::mutex mutex_;
  std::condition_variable added_;
  std::vector<Binding*> bindings_;
};

}  // namespace

void start_watching(Binding& binding) { KernelWatchdog::instance().add(binding); }

void stop_watching(Binding& binding) { KernelWatchdog::instance().remove(binding); }

}  // namespace stretto::gpu
