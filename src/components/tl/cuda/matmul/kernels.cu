// The kernels that follow each round's GEMMs in a fused matmul: the signal, and the owner's sum.
#include <cuda_bf16.h>

#include "components/tl/cuda/device/kernel_context.cuh"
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
  const Rank ranks = params.dev_comm.ranks;
  for (std::uint32_t job = warp_in_block(); job < 2 * ranks; job += warps_in_block()) {
    const Rank owner = (params.dev_comm.rank + job / 2) % ranks;
    const bool of_rows = job % 2 == 1;
    const Scales scales = of_rows ? params.row_scales : params.column_scales;
    const std::uint32_t first =
        of_rows ? params.shares.first(owner) + chunk.first_row : chunk.first_column;
    const std::uint32_t count = of_rows ? chunk.rows_of(params.shares, owner) : chunk.columns;
    float* to = scales_in(params, owner, params.dev_comm.rank) + (of_rows ? chunk.columns : 0);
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

using Timeline = stretto_matmul_timeline_t;

__device__ void record_time(const RoundParams& params, std::uint64_t Timeline::* field) {
  if (params.timeline != nullptr && threadIdx.x == 0) {
    params.timeline->*field = ptx::nanoseconds();
    params.timeline->rounds = params.rounds_done;
  }
}

__global__ void start_timeline(const __grid_constant__ RoundParams params) {
  const std::uint64_t now = ptx::nanoseconds();
  *params.timeline = {0, now, now, now, now, now};
}

// A rank's handshake says that its products for the others are written, and that it has summed the
// previous round. After receiving all handshakes, a rank may write the next round to the other
// half.
__global__ __launch_bounds__(signal_threads) void signal_and_wait(
    const __grid_constant__ RoundParams params) {
  __shared__ PeerInfo peer_infos[max_ranks];
  __shared__ NoPeerArgs peer_args[max_ranks];
  KernelContext ctx(params.dev_comm, peer_infos);
  record_time(params, &Timeline::computed);
  if (params.signals) {
    send_scales(params);
    __syncthreads();
    __threadfence_system();
    record_time(params, &Timeline::delivered);
    ctx.send_handshake(params.handshake);
  }
  if (!params.awaits) {
    return;
  }
  ctx.receive_handshakes(params.handshake, peer_args);
  if (ctx.sync_ok_and_fence()) {
    ctx.end();
    record_time(params, &Timeline::arrived);
  }
}

__global__ __launch_bounds__(warp_size) void free_windows(
    const __grid_constant__ RoundParams params) {
  __shared__ PeerInfo peer_infos[max_ranks];
  __shared__ NoPeerArgs peer_args[max_ranks];
  KernelContext ctx(params.dev_comm, peer_infos);
  ctx.send_handshake(params.handshake);
  ctx.receive_handshakes(params.handshake, peer_args);
  if (ctx.sync_ok() && threadIdx.x == 0) {
    ctx.end_unless_failed(0);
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
  const Rank self = params.dev_comm.rank;
  Sums sums[sum_rows_per_warp] = {};
#pragma unroll 2
  for (Rank sender = 0; sender < params.dev_comm.ranks; ++sender) {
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

__global__ __launch_bounds__(sum_threads,
                             2) void sum_chunk(const __grid_constant__ RoundParams params) {
  const DeviceCommunicator& dev_comm = params.dev_comm;
  const std::uint32_t blocks_per_row = divide_up(params.chunk.columns, sum_block_columns);
  const std::uint32_t row =
      blockIdx.x / blocks_per_row * sum_block_rows + warp_in_block() * sum_rows_per_warp;
  const std::uint32_t column =
      blockIdx.x % blocks_per_row * sum_block_columns + lane() * columns_per_vector;
  const std::uint32_t rows = params.chunk.rows_of(params.shares, dev_comm.rank);
  ptx::await_previous_kernel();
  if (dev_comm.signal_pad(dev_comm.rank).failure != 0) {
    if (lane() == 0) {
      fail_call(dev_comm, Cause::aborted, dev_comm.rank);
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

Kernel<RoundParams> kernel_of(void (*function)(RoundParams)) {
  return {reinterpret_cast<const void*>(function)};
}

}  // namespace

Kernel<RoundParams> start_timeline_kernel() { return kernel_of(start_timeline); }
Kernel<RoundParams> signal_and_wait_kernel() { return kernel_of(signal_and_wait); }
Kernel<RoundParams> chunk_sum_kernel() { return kernel_of(sum_chunk); }
Kernel<RoundParams> free_windows_kernel() { return kernel_of(free_windows); }

}  // namespace stretto::gpu
