// What follows the products of each round of a fused matmul: the handover, and the owner's sum.
#include <cuda_bf16.h>

#include "components/tl/cuda/kernels/session.cuh"
#include "components/tl/cuda/matmul/kernels.h"

namespace stretto::gpu {
namespace {

__device__ float scale_at(const Scales& scales, std::uint32_t index) {
  return scales.values != nullptr ? __ldg(scales.values + index * scales.step) : 1;
}

__device__ float* scales_in(const RoundParams& params, Rank owner, Rank sender) {
  return reinterpret_cast<float*>(params.slot(owner, sender) + params.chunk.scales_offset());
}

// A warp serves an owner at a time, so that its loads are independent of each other.
__device__ void send_scales(const RoundParams& params) {
  const Chunk& chunk = params.chunk;
  const Rank ranks = params.fabric.ranks;
  for (std::uint32_t job = warp_in_block(); job < 2 * ranks; job += warps_in_block()) {
    const Rank owner = (params.fabric.rank + job / 2) % ranks;
    const bool of_rows = job % 2 == 1;
    const Scales scales = of_rows ? params.row_scales : params.column_scales;
    const std::uint32_t first =
        of_rows ? params.shares.first(owner) + chunk.first_row : chunk.first_column;
    const std::uint32_t count = of_rows ? chunk.rows_of(params.shares, owner) : chunk.columns;
    float* to = scales_in(params, owner, params.fabric.rank) + (of_rows ? chunk.columns : 0);
    constexpr std::uint32_t in_flight = 16;
    for (std::uint32_t start = lane(); start < count; start += in_flight * warp_size) {
      float values[in_flight];
#pragma unroll
      for (std::uint32_t i = 0; i < in_flight; ++i) {
        values[i] = scale_at(scales, first + std::min(start + i * warp_size, count - 1));
      }
#pragma unroll
      for (std::uint32_t i = 0; i < in_flight; ++i) {
        if (start + i * warp_size < count) {
          to[start + i * warp_size] = values[i];
        }
      }
    }
  }
}

__device__ void note(const RoundParams& params, std::uint64_t stretto_matmul_timeline_t::* stage) {
  if (params.timeline != nullptr && threadIdx.x == 0) {
    params.timeline->*stage = ptx::nanoseconds();
    params.timeline->rounds = params.rounds_done;
  }
}

// A rank's greeting says that its products for the others are in place, and that it has summed the
// round before. Having heard all of them, a rank may thus write the next round into the other half.
__global__ __launch_bounds__(handover_threads) void hand_over(
    const __grid_constant__ RoundParams params) {
  using Timeline = stretto_matmul_timeline_t;
  __shared__ Attendee attendees[most_ranks];
  __shared__ NoPort ports[most_ranks];
  Session session(params.fabric, attendees);
  note(params, &Timeline::computed);
  if (params.announces) {
    note(params, &Timeline::delivered);
    if (params.rounds_done > 0) {
      send_scales(params);
      __syncthreads();
      __threadfence_system();
    }
    session.greet(params.offer);
  }
  if (!params.awaits) {
    return;
  }
  session.hear_greetings(params.offer, ports);
  if (session.all_well()) {
    session.end();
    if (params.rounds_done == 0) {
      note(params, &Timeline::begun);
    }
    note(params, &Timeline::arrived);
    note(params, &Timeline::summed);
  }
}

using Sums = float[columns_per_vector];

__device__ void add_scaled(Sums& sums, uint4 product, float row_scale, const Sums& column_scales) {
  const std::uint32_t pairs[] = {product.x, product.y, product.z, product.w};
#pragma unroll
  for (std::uint32_t column = 0; column < columns_per_vector; ++column) {
    const std::uint32_t pair = pairs[column / 2];
    const float value = __uint_as_float(column % 2 == 0 ? pair << 16 : pair & 0xffff0000);
    sums[column] = __fmaf_rn(value * row_scale, column_scales[column], sums[column]);
  }
}

__device__ uint4 rounded(const Sums& sums, float divisor) {
  std::uint32_t pairs[columns_per_vector / 2];
#pragma unroll
  for (std::uint32_t pair = 0; pair < columns_per_vector / 2; ++pair) {
    const __nv_bfloat162_raw both =
        divisor == 1
            ? __floats2bfloat162_rn(sums[2 * pair], sums[2 * pair + 1])
            : __floats2bfloat162_rn(sums[2 * pair] / divisor, sums[2 * pair + 1] / divisor);
    pairs[pair] = both.x | std::uint32_t{both.y} << 16;
  }
  return {pairs[0], pairs[1], pairs[2], pairs[3]};
}

// A thread sums a vector of each of a few rows, which share the scales of their columns.
__device__ void sum_rows(const RoundParams& params, std::uint32_t first_row, std::uint32_t rows,
                         std::uint32_t column) {
  const Chunk& chunk = params.chunk;
  const Rank self = params.fabric.rank;
  Sums sums[sum_rows_per_warp] = {};
#pragma unroll 2
  for (Rank sender = 0; sender < params.fabric.ranks; ++sender) {
    const auto* products = reinterpret_cast<const std::uint16_t*>(params.slot(self, sender));
    const float* scales = scales_in(params, self, sender);
    const float4 low = __ldg(reinterpret_cast<const float4*>(scales + column));
    const float4 high = __ldg(reinterpret_cast<const float4*>(scales + column) + 1);
    const Sums column_scales{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (std::uint32_t i = 0; i < sum_rows_per_warp; ++i) {
      const std::uint32_t row = std::min(first_row + i, rows - 1);
      const uint4 product =
          __ldcs(reinterpret_cast<const uint4*>(products + row * chunk.columns + column));
      add_scaled(sums[i], product, __ldg(scales + chunk.columns + row), column_scales);
    }
  }
#pragma unroll
  for (std::uint32_t i = 0; i < sum_rows_per_warp; ++i) {
    if (first_row + i < rows) {
      const std::uint64_t row = chunk.first_row + first_row + i;
      *reinterpret_cast<uint4*>(params.out + row * params.n + chunk.first_column + column) =
          rounded(sums[i], params.divisor);
    }
  }
}

__global__ __launch_bounds__(sum_warps* warp_size,
                             2) void sum_chunk(const __grid_constant__ RoundParams params) {
  const Fabric& fabric = params.fabric;
  const std::uint32_t blocks_across = divide_up(params.chunk.columns, sum_block_columns);
  const std::uint32_t row =
      blockIdx.x / blocks_across * sum_block_rows + warp_in_block() * sum_rows_per_warp;
  const std::uint32_t column =
      blockIdx.x % blocks_across * sum_block_columns + lane() * columns_per_vector;
  const std::uint32_t rows = params.chunk.rows_of(params.shares, fabric.rank);
  if (fabric.mailbox(fabric.rank).failure != 0) {
    if (lane() == 0) {
      give_up(fabric, Cause::aborted, fabric.rank);
    }
  } else if (row < rows && column < params.chunk.columns) {
    sum_rows(params, row, rows, column);
  }
  if (params.timeline != nullptr) {
    __syncthreads();
    if (threadIdx.x == 0) {
      atomicMax(reinterpret_cast<unsigned long long*>(&params.timeline->summed),
                ptx::nanoseconds());
    }
  }
}

}  // namespace

Kernel<RoundParams> handover_kernel() { return {reinterpret_cast<const void*>(hand_over)}; }
Kernel<RoundParams> chunk_sum_kernel() { return {reinterpret_cast<const void*>(sum_chunk)}; }

}  // namespace stretto::gpu
