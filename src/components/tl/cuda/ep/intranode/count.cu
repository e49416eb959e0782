// Computes only the send counts, with one block and no communication.
#include "components/tl/cuda/ep/topk_reader.cuh"

namespace stretto::gpu {
namespace {

__global__ __launch_bounds__(plan_threads) void count(const __grid_constant__ CountParams params) {
  extern __shared__ std::uint32_t counters[];
  const CounterLayout& index = params.routing.index;
  zero_by_block(counters, index.size());
  __syncthreads();
  const TopkReader share(params.routing, warp_in_block());
  share.for_each_entry([&](const TopkEntry& entry) {
    share.count(entry, counters, params.send_counts.token_in_rank);
  });
  __syncthreads();
  write_send_counts(params.send_counts, index, counters);
  if (threadIdx.x == 0 && params.report != nullptr) {
    params.report->illegal_slots = counters[index.illegal_slots()];
  }
}

}  // namespace

Kernel<CountParams> count_kernel() { return {reinterpret_cast<const void*>(count)}; }

}  // namespace stretto::gpu
