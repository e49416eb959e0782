#include "components/tl/cuda/launcher.h"

namespace stretto::gpu {

bool Launcher::launch(const void* kernel, const void* params, const LaunchShape& shape,
                      cudaStream_t stream, cudaEvent_t done) {
  cudaStreamCaptureStatus status{};
  unsigned long long capture = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, &capture), "inspecting the call's stream");
  const bool eager = status == cudaStreamCaptureStatusNone;
  const Latest next =
      eager ? Latest{0, stream, done} : Latest{capture, stream, capture_event_.get()};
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
  return eager;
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
