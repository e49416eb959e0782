#include "components/tl/cuda/channels/copy_stream.h"

namespace stretto::gpu {

CopyStream::CopyStream(const PrimaryContext& context) : context_(context) {
  const PrimaryContext::Entered entered(context_);
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "asking for stream priorities");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest),
        "creating the proxy's stream");
  stream_.reset(stream);
}

CopyStream::~CopyStream() {
  const PrimaryContext::Entered entered(context_);
  cudaStreamSynchronize(stream_.get());
  open_events_.clear();
  spare_events_.clear();
  stream_.reset();
}

void CopyStream::start(std::span<const Copy> batch) {
  destinations_.clear();
  sources_.clear();
  sizes_.clear();
  for (const Copy& copy : batch) {
    destinations_.push_back(copy.to);
    sources_.push_back(copy.from);
    sizes_.push_back(copy.bytes);
  }
  // The flag asks for the copy engine, since spinning kernels may hold every SM.
  cudaMemcpyAttributes attributes{.srcAccessOrder = cudaMemcpySrcAccessOrderStream,
                                  .flags = cudaMemcpyFlagPreferOverlapWithCompute};
  std::size_t first_copy = 0;
  check(cudaMemcpyBatchAsync(destinations_.data(), sources_.data(), sizes_.data(), batch.size(),
                             &attributes, &first_copy, 1, stream_.get()),
        "starting the proxy's copies");
  if (spare_events_.empty()) {
    spare_events_.push_back(make_event());
  }
  open_events_.push_back(std::move(spare_events_.back()));
  spare_events_.pop_back();
  check(cudaEventRecord(open_events_.back().get(), stream_.get()), "marking the proxy's copies");
}

std::uint64_t CopyStream::ended() {
  for (; !open_events_.empty(); open_events_.pop_front(), ++ended_) {
    const cudaError_t state = cudaEventQuery(open_events_.front().get());
    if (state == cudaErrorNotReady) {
      break;
    }
    check(state, "waiting for the proxy's copies");
    spare_events_.push_back(std::move(open_events_.front()));
  }
  return ended_;
}

}  // namespace stretto::gpu
