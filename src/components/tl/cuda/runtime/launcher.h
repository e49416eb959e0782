#pragma once

#include <mutex>
#include <vector>

#include "components/cuda/stream_order.h"

namespace stretto::gpu {

// A kernel's grid, its shared memory, and its launch attributes.
struct LaunchShape {
  std::uint32_t blocks;
  std::uint32_t threads;
  std::uint32_t shared_bytes = 0;
  const void* plans = nullptr;  // The routes that it writes, if their dispatch can overlap it.
  bool starts_early = false;    // It may start before the previous kernel ends, and waits for that.
  bool is_last = true;          // Of its call. An event after each of the others would slow them.
  bool in_remote_domain = true;
};

void launch_kernel(const void* kernel, const void* params, const LaunchShape& shape,
                   cudaStream_t stream);

// A pool of events. Events outlive their tasks, since a StreamOrder may still wait for one. So only
// work of that same StreamOrder may record an event again.
class EventPool {
 public:
  Event take();
  void give_back(Event event) { idle_.push_back(std::move(event)); }

 private:
  std::vector<Event> idle_;
};

// Launches a team's kernels one after another, since they share a signal pad and a window.
class Launcher : NonMovable {
 public:
  // Returns false if the stream is being captured. Otherwise `done` is recorded after the kernel.
  // With no kernel, it only puts the stream in order with the other launches.
  bool launch(const void* kernel, const void* params, const LaunchShape& shape, cudaStream_t stream,
              cudaEvent_t done);

  // Enqueues work other than a kernel, in order with the launches. Not for use under capture.
  template <class Enqueue>
  void enqueue(cudaStream_t stream, Enqueue work) {
    const std::lock_guard held(mutex_);
    order_.before_work(stream, std::nullopt);
    work();
    order_.after_work(stream, std::nullopt);
  }
  // For a call that begins with work other than a launch, and ends with one.
  void follow_earlier_work(cudaStream_t stream) const {
    const std::optional<Capture> capture = capture_of(stream);
    const std::lock_guard held(mutex_);
    order_.before_work(stream, capture);
  }
  void await_latest() const { order_.await_latest(); }

  // Whether the stream's next kernel would directly follow one that `plans` these routes. That can
  // be determined only under capture.
  bool follows_plan(cudaStream_t stream, const void* routes) const;

  const StreamOrder& order() const { return order_; }
  EventPool& events() { return events_; }

 private:
  EventPool events_;
  mutable std::mutex mutex_;  // Needed because launches release the context's lock.
  StreamOrder order_;
  // The latest captured kernel, if a dispatch can overlap it, and the routes that it writes.
  std::optional<Capture> overlappable_;
  const void* planned_routes_ = nullptr;
};

}  // namespace stretto::gpu
