#include "components/cuda/stream_order.h"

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

SharedOrder::SharedOrder(Team& team, const StreamOrder& own)
    : orders_(team.stream_orders()), own_(own) {
  orders_.push_back(&own_);
}

SharedOrder::~SharedOrder() { std::erase(orders_, &own_); }

void SharedOrder::follow_others(cudaStream_t stream) const {
  for (const void* order : orders_) {
    if (order != &own_) {
      static_cast<const StreamOrder*>(order)->before_work(stream, capture_of(stream));
    }
  }
}

}  // namespace stretto::gpu
