#include "perf/channels/work.h"

namespace stretto::perf {
namespace {

__global__ void run_timed_threads(const __grid_constant__ ChannelWork work, ThreadTiming* timings) {
  const std::uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread < work.threads) {
    timings[thread] = run_timed(work);
  }
}

}  // namespace

void launch_timed_threads(const ChannelWork& work, ThreadTiming* timings, void* stream) {
  constexpr std::uint32_t block_threads = 128;
  const std::uint32_t blocks = (work.threads + block_threads - 1) / block_threads;
  run_timed_threads<<<blocks, block_threads, 0, static_cast<cudaStream_t>(stream)>>>(work, timings);
}

}  // namespace stretto::perf
