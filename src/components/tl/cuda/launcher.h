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

struct Capture {
  unsigned long long id;
  cudaGraphNode_t last_node;  // Null unless the stream's next work would depend on exactly one.
};

std::optional<Capture> capture_of(cudaStream_t stream);

void launch_kernel(const void* kernel, const void* params, const LaunchShape& shape,
                   cudaStream_t stream);

// Makes pieces of work run one after the other, whatever their streams. Eager work and each capture
// have an order of their own. `capture` is the stream's.
class Succession {
 public:
  void before_work(cudaStream_t stream, const std::optional<Capture>& capture) const;
  // Outside a capture it records `done`, if given, which must not be destroyed before this object.
  void after_work(cudaStream_t stream, const std::optional<Capture>& capture,
                  cudaEvent_t done = nullptr);
  void await_latest() const;

 private:
  struct Latest {
    unsigned long long capture = 0;
    cudaStream_t stream = nullptr;
    cudaEvent_t event = nullptr;
    Event own_event;
  };

  Latest eager_;
  Latest captured_;
};

// Launches a team's kernels in succession: they share a mailbox and a window.
class Launcher : Pinned {
 public:
  // Returns false if the stream is being captured. Otherwise `done` is recorded after the kernel.
  bool launch(const void* kernel, const void* params, const LaunchShape& shape, cudaStream_t stream,
              cudaEvent_t done);

  // For work that is no kernel.
  Succession& succession() { return succession_; }
  void await_latest() const { succession_.await_latest(); }

  // Whether nothing would lie between a kernel that makes way and the stream's next one. Only a
  // capture can tell.
  bool follows_kernel_that_makes_way(cudaStream_t stream) const;

  // Events are lent, since the next launch may have to wait for one whose task has gone.
  Event take_event();
  void give_back(Event event) { idle_events_.push_back(std::move(event)); }

 private:
  std::vector<Event> idle_events_;
  Succession succession_;
  std::optional<Capture> making_way_;  // The latest captured kernel, if it does.
};

}  // namespace stretto::gpu
