#include <algorithm>
#include <stdexcept>

#include "sm_filler.h"

namespace stretto::test {
namespace {

constexpr int threads = 1024;

__global__ void fill_sms(volatile int* flags) {
  constexpr long long max_cycles = 10'000'000'000;
  if (threadIdx.x == 0) {
    flags[1 + blockIdx.x] = 1;
    for (const long long start = clock64(); flags[0] == 0 && clock64() - start < max_cycles;) {
      __nanosleep(100'000);
    }
    flags[1 + blockIdx.x] = 0;
  }
  __syncthreads();
}

int blocks_that_fill_the_gpu() {
  int device = 0;
  int sms = 0;
  int each = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, fill_sms, threads, 0);
  return sms * each;
}

}  // namespace

SmFiller::SmFiller(cudaStream_t stream) : SmFiller(stream, blocks_that_fill_the_gpu()) {}

SmFiller::SmFiller(cudaStream_t stream, int blocks) : stream_(stream) {
  int* flags = nullptr;
  if (cudaMallocHost(&flags, (1 + blocks) * sizeof(int)) != cudaSuccess) {
    throw std::runtime_error("no pinned memory");
  }
  std::fill_n(flags, 1 + blocks, 0);
  flags_ = flags;
  fill_sms<<<blocks, threads, 0, stream>>>(flags_);
  while (holds_every_sm() && std::count(flags_ + 1, flags_ + 1 + blocks, 1) != blocks) {
  }
}

SmFiller::~SmFiller() {
  flags_[0] = 1;
  cudaStreamSynchronize(stream_);
  cudaFreeHost(const_cast<int*>(flags_));
}

bool SmFiller::runs_briefly(cudaStream_t stream) {
  const bool started = SmFiller(stream, 1).flags_[1] == 1;
  return started && cudaStreamSynchronize(stream) == cudaSuccess;
}

}  // namespace stretto::test
