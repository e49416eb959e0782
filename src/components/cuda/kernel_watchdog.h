// The kernel watchdog is one thread for each transport that checks every team's kernels. It calls
// no driver function and waits for no lock, since any other thread may be blocked behind the kernel
// that has failed.
#pragma once

#include <optional>

namespace stretto::gpu {

// A communicator whose kernels the watchdog checks.
class WatchedKernels {
 public:
  // Terminates the process if a kernel has halted. It is called without entering the context.
  virtual void watch_kernels() = 0;
  // The GPU to synchronize at exit, if a failed graph replay would terminate the process.
  virtual std::optional<int> gpu_to_await_at_exit() const = 0;

 protected:
  ~WatchedKernels() = default;
};

void start_watching(WatchedKernels& comm);
void stop_watching(WatchedKernels& comm);

}  // namespace stretto::gpu
