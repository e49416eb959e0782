#pragma once

#include <mutex>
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
  cudaGraph_t graph;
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

// Events are lent, since a succession may have to wait for one whose task has gone. So only work of
// that same succession may record it again.
class EventPool {
 public:
  Event take();
  void give_back(Event event) { idle_.push_back(std::move(event)); }

 private:
  std::vector<Event> idle_;
};

// Launches a team's kernels in succession: they share a mailbox and a window.
class Launcher : NonMovable {
 public:
  // Returns false if the stream is being captured. Otherwise `done` is recorded after the kernel.
  bool launch(const void* kernel, const void* params, const LaunchShape& shape, cudaStream_t stream,
              cudaEvent_t done);

  // For work that is no kernel, outside any capture.
  template <class Enqueue>
  void enqueue(cudaStream_t stream, Enqueue work) {
    const std::lock_guard held(mutex_);
    succession_.before_work(stream, std::nullopt);
    work();
    succession_.after_work(stream, std::nullopt);
  }
  void await_latest() const { succession_.await_latest(); }

  // Whether nothing would lie between a kernel that makes way and the stream's next one. Only a
  // capture can tell.
  bool follows_kernel_that_makes_way(cudaStream_t stream) const;

  EventPool& events() { return events_; }

 private:
  EventPool events_;
  mutable std::mutex mutex_;  // Launches give up the context's lock.
  Succession succession_;
  std::optional<Capture> making_way_;  // The latest captured kernel, if it does.
};

}  // namespace stretto::gpu
