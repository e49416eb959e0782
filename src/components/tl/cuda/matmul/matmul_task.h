#pragma once

#include "components/tl/cuda/matmul/window.h"
#include "components/tl/cuda/runtime/communicator.h"

namespace stretto::gpu {

// Creates a team's fused matmul tasks, and owns their windows. The first task's init blocks until
// all ranks have allocated theirs.
class MatmulTaskFactory {
 public:
  std::unique_ptr<Task> make_task(Team& team, Call& call, GpuCommunicator& comm);
  // Call it with the device's context entered, after the team's kernels have ended.
  void close() { windows_.reset(); }

 private:
  std::optional<MatmulWindows> windows_;
  std::uint32_t attempts_ = 0;
};

}  // namespace stretto::gpu
