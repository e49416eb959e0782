// The send counts alone, by one block and with no other rank.
#include "components/tl/cuda/kernels/tally.cuh"

namespace stretto::gpu {
namespace {

__global__ __launch_bounds__(plan_threads) void count(const __grid_constant__ CountParams params) {
  extern __shared__ std::uint32_t tally[];
  const TallyIndex& index = params.routing.index;
  zero_by_block(tally, index.size());
  __syncthreads();
  const TokenShare share(params.routing, warp_in_block());
  share.for_each_choice(
      [&](const Choice& choice) { share.count(choice, tally, params.send_counts.token_in_rank); });
  __syncthreads();
  write_send_counts(params.send_counts, index, tally);
  if (threadIdx.x == 0 && params.report != nullptr) {
    params.report->illegal_slots = tally[index.illegal_slots()];
  }
}

}  // namespace

Kernel<CountParams> count_kernel() { return {reinterpret_cast<const void*>(count)}; }

}  // namespace stretto::gpu
