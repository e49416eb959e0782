#include "perf/channels/work.h"

namespace stretto::perf {
namespace {

__global__ void run_laps(const __grid_constant__ ChannelWork work, ChannelLap* laps) {
  const std::uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread < work.threads) {
    laps[thread] = run_lap(work);
  }
}

}  // namespace

void launch_laps(const ChannelWork& work, ChannelLap* laps, void* stream) {
  constexpr std::uint32_t block_threads = 128;
  const std::uint32_t blocks = (work.threads + block_threads - 1) / block_threads;
  run_laps<<<blocks, block_threads, 0, static_cast<cudaStream_t>(stream)>>>(work, laps);
}

}  // namespace stretto::perf
