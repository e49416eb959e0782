#include "components/tl/cuda/launcher.h"

namespace stretto::gpu {

std::optional<Capture> capture_of(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  unsigned long long id = 0;
  cudaGraph_t graph = nullptr;
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, &id, &graph, &nodes, &edges, &count),
        "inspecting the call's stream");
  if (status == cudaStreamCaptureStatusNone) {
    return std::nullopt;
  }
  return Capture{id, graph, count == 1 ? nodes[0] : nullptr};
}

void launch_kernel(const void* kernel, const void* params, const LaunchShape& shape,
                   cudaStream_t stream) {
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{shape.blocks, shape.threads, shape.shared_bytes,
                                  stream,       &early,        shape.starts_early ? 1U : 0U};
  void* arguments = const_cast<void*>(params);
  check(cudaLaunchKernelExC(&config, kernel, &arguments), "launching a kernel");
}

void Succession::before_work(cudaStream_t stream, const std::optional<Capture>& capture) const {
  const Latest& latest = capture ? captured_ : eager_;
  // One handle stands for every thread's default stream.
  const bool same_stream = latest.stream == stream && stream != cudaStreamPerThread;
  if (latest.event != nullptr && latest.capture == (capture ? capture->id : 0) && !same_stream) {
    check(cudaStreamWaitEvent(stream, latest.event), "ordering two streams");
  }
}

void Succession::after_work(cudaStream_t stream, const std::optional<Capture>& capture,
                            cudaEvent_t done) {
  Latest& latest = capture ? captured_ : eager_;
  if (capture || done == nullptr) {
    if (!latest.own_event) {
      latest.own_event = make_event();
    }
    done = latest.own_event.get();
  }
  check(cudaEventRecord(done, stream), "recording an event");
  latest.capture = capture ? capture->id : 0;
  latest.stream = stream;
  latest.event = done;
}

void Succession::await_latest() const {
  if (eager_.event != nullptr) {
    cudaEventSynchronize(eager_.event);
  }
}

bool Launcher::launch(const void* kernel, const void* params, const LaunchShape& shape,
                      cudaStream_t stream, cudaEvent_t done) {
  const std::optional<Capture> capture = capture_of(stream);
  const std::lock_guard held(mutex_);
  succession_.before_work(stream, capture);
  launch_kernel(kernel, params, shape, stream);
  succession_.after_work(stream, capture, done);
  if (capture) {
    making_way_ = shape.makes_way ? capture_of(stream) : std::nullopt;
  }
  return !capture;
}

bool Launcher::follows_kernel_that_makes_way(cudaStream_t stream) const {
  const std::optional<Capture> capture = capture_of(stream);
  if (!capture) {
    return false;
  }
  const std::lock_guard held(mutex_);
  return making_way_ && capture->id == making_way_->id && capture->last_node != nullptr &&
         capture->last_node == making_way_->last_node;
}

Event EventPool::take() {
  if (idle_.empty()) {
    return make_event();
  }
  Event event = std::move(idle_.back());
  idle_.pop_back();
  return event;
}

}  // namespace stretto::gpu
