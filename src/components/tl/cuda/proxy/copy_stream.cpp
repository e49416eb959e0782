#include "components/tl/cuda/proxy/copy_stream.h"

#include <algorithm>

namespace stretto::gpu {

CopyStream::CopyStream(const CopyContext& context, std::vector<ConstBytes> bounce_buffers)
    : context_(context), bounce_buffers_(std::move(bounce_buffers)) {
  const ContextSwitch entered = context_.enter();
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "asking for stream priorities");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest),
        "creating the proxy's stream");
  stream_.reset(stream);
}

CopyStream::~CopyStream() {
  const ContextSwitch entered = context_.enter();
  cudaStreamSynchronize(stream_.get());
  pending_events_.clear();
  spare_events_.clear();
  stream_.reset();
}

// The driver inlines short host-to-device copies in the compute queue, where they would wait for a
// spinning kernel. A 2D copy of two rows goes to the copy engine, whatever its length.
void CopyStream::enqueue(const Copy& copy) const {
  constexpr std::size_t max_inline_bytes = 64 * kib;
  const bool from_host = std::ranges::any_of(bounce_buffers_, [&](ConstBytes memory) {
    return copy.from >= memory.data() && copy.from < memory.data() + memory.size();
  });
  if (!from_host || copy.bytes > max_inline_bytes || copy.bytes == 1) {
    check(cudaMemcpyAsync(copy.to, copy.from, copy.bytes, cudaMemcpyDefault, stream_.get()),
          "starting the proxy's copy");
    return;
  }
  enqueue_2d(copy);
  if (copy.bytes % 2 != 0) {
    enqueue_2d({copy.to + copy.bytes - 2, copy.from + copy.bytes - 2, 2});
  }
}

void CopyStream::enqueue_2d(const Copy& copy) const {
  const std::size_t row = copy.bytes / 2;
  check(cudaMemcpy2DAsync(copy.to, row, copy.from, row, row, 2, cudaMemcpyDefault, stream_.get()),
        "starting the proxy's copy");
}

void CopyStream::start(std::span<const Copy> batch) {
  for (const Copy& copy : batch) {
    enqueue(copy);
  }
  if (spare_events_.empty()) {
    spare_events_.push_back(make_event());
  }
  pending_events_.push_back(std::move(spare_events_.back()));
  spare_events_.pop_back();
  check(cudaEventRecord(pending_events_.back().get(), stream_.get()), "marking the proxy's copies");
}

std::uint64_t CopyStream::ended() {
  for (; !pending_events_.empty(); pending_events_.pop_front(), ++ended_) {
    const cudaError_t state = cudaEventQuery(pending_events_.front().get());
    if (state == cudaErrorNotReady) {
      break;
    }
    check(state, "waiting for the proxy's copies");
    spare_events_.push_back(std::move(pending_events_.front()));
  }
  return ended_;
}

}  // namespace stretto::gpu
