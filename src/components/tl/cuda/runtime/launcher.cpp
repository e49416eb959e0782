#include "components/tl/cuda/runtime/launcher.h"

namespace stretto::gpu {

std::optional<Capture> capture_of(cudaStream_t stream) {
#if CUDART_VERSION < 13000
  const auto get_capture_info = cudaStreamGetCaptureInfo_v3;
#else
  const auto get_capture_info = cudaStreamGetCaptureInfo;
#endif
  cudaStreamCaptureStatus status{};
  unsigned long long id = 0;
  cudaGraph_t graph = nullptr;
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  check(get_capture_info(stream, &status, &id, &graph, &nodes, &edges, &count),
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

void StreamOrder::before_work(cudaStream_t stream, const std::optional<Capture>& capture) const {
  const Latest& latest = capture ? captured_ : eager_;
  // One handle stands for every thread's default stream.
  const bool same_stream = latest.stream == stream && stream != cudaStreamPerThread;
  if (latest.event != nullptr && latest.capture == (capture ? capture->id : 0) && !same_stream) {
    check(cudaStreamWaitEvent(stream, latest.event), "ordering two streams");
  }
}

void StreamOrder::after_work(cudaStream_t stream, const std::optional<Capture>& capture,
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

void StreamOrder::await_latest() const {
  if (eager_.event != nullptr) {
    cudaEventSynchronize(eager_.event);
  }
}

bool Launcher::launch(const void* kernel, const void* params, const LaunchShape& shape,
                      cudaStream_t stream, cudaEvent_t done) {
  const std::optional<Capture> capture = capture_of(stream);
  const std::lock_guard held(mutex_);
  order_.before_work(stream, capture);
  launch_kernel(kernel, params, shape, stream);
  order_.after_work(stream, capture, done);
  if (capture) {
    overlappable_ = shape.allows_overlap ? capture_of(stream) : std::nullopt;
  }
  return !capture;
}

bool Launcher::follows_overlappable_kernel(cudaStream_t stream) const {
  const std::optional<Capture> capture = capture_of(stream);
  if (!capture) {
    return false;
  }
  const std::lock_guard held(mutex_);
  return overlappable_ && capture->id == overlappable_->id && capture->last_node != nullptr &&
         capture->last_node == overlappable_->last_node;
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
