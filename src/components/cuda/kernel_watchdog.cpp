#include "components/cuda/kernel_watchdog.h"

#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <set>
#include <vector>

#include "base/thread.h"
#include "component/fail_stop.h"
#include "components/cuda/wrappers.h"

namespace stretto::gpu {
namespace {

constexpr std::chrono::milliseconds poll_interval{20};

// The watchdog's thread, and the communicators that it checks.
class KernelWatchdog {
 public:
  // Never destroyed: its thread lasts as long as the process.
  static KernelWatchdog& instance() {
    static auto* const watchdog = new KernelWatchdog;
    return *watchdog;
  }

  void add(WatchedKernels& comm) {
    const std::lock_guard lock(mutex_);
    comms_.push_back(&comm);
    added_.notify_one();
  }

  void remove(WatchedKernels& comm) {
    const std::lock_guard lock(mutex_);
    std::erase(comms_, &comm);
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
      added_.wait(lock, [this] { return !comms_.empty(); });
      for (WatchedKernels* comm : comms_) {
        comm->watch_kernels();
      }
      added_.wait_for(lock, poll_interval);
    }
  }

  // Waits for running replays, so that one that is about to fail is not taken for a success.
  void before_exit(int status) {
    if (status != EXIT_SUCCESS || getpid() != process_) {
      return;
    }
    std::set<int> gpus;
    {
      const std::lock_guard lock(mutex_);
      for (const WatchedKernels* comm : comms_) {
        if (const std::optional<int> gpu = comm->gpu_to_await_at_exit()) {
          gpus.insert(*gpu);
        }
      }
    }
    for (const int gpu : gpus) {
      try {
        const PrimaryContext context(gpu);
        const PrimaryContext::Entered entered(context);
        cudaDeviceSynchronize();
      } catch (const Error& error) {
        Logger().warn("running graphs are not awaited: {}", error.what());
      }
    }
  }

  pid_t process_ = getpid();
  std::mutex mutex_;
  std::condition_variable added_;
  std::vector<WatchedKernels*> comms_;
};

}  // namespace

void start_watching(WatchedKernels& comm) { KernelWatchdog::instance().add(comm); }

void stop_watching(WatchedKernels& comm) { KernelWatchdog::instance().remove(comm); }

}  // namespace stretto::gpu
