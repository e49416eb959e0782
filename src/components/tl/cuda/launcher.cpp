#include "components/tl/cuda/launcher.h"

namespace stretto::gpu {
namespace {

struct Capture {
  unsigned long long id;
  cudaGraphNode_t last_node;  // Null unless the stream's next work would depend on exactly one.
};

std::optional<Capture> capture_of(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  unsigned long long id = 0;
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, &id, nullptr, &nodes, &edges, &count),
        "inspecting the call's stream");
  if (status == cudaStreamCaptureStatusNone) {
    return std::nullopt;
  }
  return Capture{id, count == 1 ? nodes[0] : nullptr};
}

}  // namespace

bool Launcher::launch(const void* kernel, const void* params, const LaunchShape& shape,
                      cudaStream_t stream, cudaEvent_t done) {
  const std::optional<Capture> capture = capture_of(stream);
  const bool eager = !capture;
  const Latest next =
      eager ? Latest{0, stream, done} : Latest{capture->id, stream, capture_event_.get()};
  Latest& latest = eager ? eager_ : captured_;
  // One handle stands for every thread's default stream.
  const bool same_stream = latest.stream == stream && stream != cudaStreamPerThread;
  if (latest.event != nullptr && latest.capture == next.capture && !same_stream) {
    check(cudaStreamWaitEvent(stream, latest.event), "ordering two streams");
  }

  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{shape.blocks, shape.threads, shape.shared_bytes,
                                  stream,       &early,        shape.starts_early ? 1U : 0U};
  void* arguments = const_cast<void*>(params);
  check(cudaLaunchKernelExC(&config, kernel, &arguments), "launching a kernel");
  check(cudaEventRecord(next.event, stream), "recording an event");
  latest = next;
  if (!eager) {
    making_way_ = shape.makes_way ? capture_of(stream)->last_node : nullptr;
  }
  return eager;
}

bool Launcher::follows_kernel_that_makes_way(cudaStream_t stream) const {
  const std::optional<Capture> capture = making_way_ != nullptr ? capture_of(stream) : std::nullopt;
  return capture && capture->id == captured_.capture && capture->last_node == making_way_;
}

Event Launcher::take_event() {
  if (idle_events_.empty()) {
    return make_event();
  }
  Event event = std::move(idle_events_.back());
  idle_events_.pop_back();
  return event;
}

}  // namespace stretto::gpu
