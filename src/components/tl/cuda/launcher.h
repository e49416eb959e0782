#pragma once

#include <vector>

#include "components/tl/cuda/runtime.h"

namespace stretto::gpu {

struct LaunchShape {
  std::uint32_t blocks;
  std::uint32_t threads;
  std::uint32_t shared_bytes = 0;
  bool makes_way = false;     // The team's next kernel can overlap this one.
  bool starts_early = false;  // It does so.
};

// Launches a team's kernels so that they run one after the other, whatever their streams: they
// share a mailbox and a window.
class Launcher : Pinned {
 public:
  // Returns false if the stream is being captured. Otherwise `done` is recorded after the kernel.
  bool launch(const void* kernel, const void* params, const LaunchShape& shape, cudaStream_t stream,
              cudaEvent_t done);

  // Whether nothing would lie between a kernel that makes way and the stream's next one. Only a
  // capture can tell.
  bool follows_kernel_that_makes_way(cudaStream_t stream) const;

  // Events are lent, since the next launch may have to wait for one whose task has gone.
  Event take_event();
  void give_back(Event event) { idle_events_.push_back(std::move(event)); }

 private:
  struct Latest {
    unsigned long long capture = 0;
    cudaStream_t stream = nullptr;
    cudaEvent_t event = nullptr;
  };

  std::vector<Event> idle_events_;
  Event capture_event_ = make_event();
  Latest eager_;
  Latest captured_;
  cudaGraphNode_t making_way_ = nullptr;  // The latest captured kernel, if it does.
};

}  // namespace stretto::gpu
