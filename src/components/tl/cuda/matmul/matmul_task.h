#pragma once

#include "components/tl/cuda/binding.h"
#include "components/tl/cuda/matmul/window.h"

namespace stretto::gpu {

// A team's fused matmuls. The first one's init blocks until all ranks have made theirs.
class Matmuls {
 public:
  std::unique_ptr<Task> make_task(Team& team, Call& call, Binding& binding);
  // With the device's context entered, once the team's kernels have ended.
  void close() { windows_.reset(); }

 private:
  std::optional<MatmulWindows> windows_;
  std::uint32_t attempts_ = 0;
};

}  // namespace stretto::gpu
