#include <cuda_bf16.h>
#include <cuda_fp8.h>

#include "base/hash.h"
#include "base/types.h"
#include "perf/matmul/kernels.h"

namespace stretto::perf::matmul {
namespace {

using Operand = stretto_matmul_operand_t;

constexpr unsigned side = 16;                // Of a block of threads.
constexpr unsigned span = 4;                 // A thread's rows, and its columns.
constexpr unsigned tile_side = side * span;  // A block's.

__device__ float uniform(std::uint64_t bits) { return static_cast<float>(bits & 0xffff) / 0x10000; }

template <class Element>
__global__ void fill(Operand operand, std::uint64_t seed, std::uint64_t k) {
  const std::uint64_t vector = blockIdx.x;
  auto* elements = static_cast<Element*>(const_cast<void*>(operand.data)) + vector * operand.stride;
  for (std::uint64_t place = threadIdx.x; place < operand.stride; place += blockDim.x) {
    const std::uint64_t bits = hash_of(seed, vector, place, seed);
    const float sum =
        uniform(bits) + uniform(bits >> 16) + uniform(bits >> 32) + uniform(bits >> 48);
    elements[place] = Element(place < k ? (sum - 2) * sqrtf(3) : nanf(""));
  }
  if (threadIdx.x == 0 && vector < operand.num_scales) {
    const_cast<float*>(operand.scales)[vector] = uniform(hash_of(seed, vector, k, vector));
  }
}

__device__ double scale_of(const Operand& operand, std::uint64_t vector) {
  return operand.num_scales == 0 ? 1 : operand.scales[operand.num_scales == 1 ? 0 : vector];
}

template <class Element>
__device__ void load_tile(double (&tile)[side][tile_side + 1], const Operand& operand,
                          std::uint64_t first, std::uint64_t count, std::uint64_t start,
                          std::uint64_t k) {
  const auto* elements = static_cast<const Element*>(operand.data);
  for (unsigned vector = threadIdx.y; vector < tile_side; vector += side) {
    const bool inside = first + vector < count && start + threadIdx.x < k;
    tile[threadIdx.x][vector] =
        inside
            ? static_cast<float>(elements[(first + vector) * operand.stride + start + threadIdx.x])
            : 0;
  }
}

template <class Element>
__global__ void multiply(double* sums, stretto_matmul_reduce_scatter_args_t args) {
  __shared__ double a[side][tile_side + 1];
  __shared__ double b[side][tile_side + 1];
  const std::uint64_t first_row = blockIdx.x * tile_side;
  const std::uint64_t first_column = blockIdx.y * tile_side;
  double products[span * span] = {};
  for (std::uint64_t start = 0; start < args.k; start += side) {
    load_tile<Element>(a, args.a, first_row, args.m, start, args.k);
    load_tile<Element>(b, args.b, first_column, args.n, start, args.k);
    __syncthreads();
    for (unsigned step = 0; step < side; ++step) {
#pragma unroll
      for (unsigned i = 0; i < span * span; ++i) {
        products[i] +=
            a[step][threadIdx.y + i / span * side] * b[step][threadIdx.x + i % span * side];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (unsigned i = 0; i < span * span; ++i) {
    const std::uint64_t row = first_row + threadIdx.y + i / span * side;
    const std::uint64_t column = first_column + threadIdx.x + i % span * side;
    if (row < args.m && column < args.n) {
      sums[row * args.n + column] += products[i] * scale_of(args.a, row) * scale_of(args.b, column);
    }
  }
}

}  // namespace

void fill_operand(const Operand& operand, stretto_matmul_input_t input, uint64_t seed,
                  uint64_t count, uint64_t k, void* stream) {
  constexpr unsigned threads = 256;
  const auto kernel = input == STRETTO_MATMUL_BFLOAT16 ? fill<__nv_bfloat16> : fill<__nv_fp8_e4m3>;
  if (count != 0) {
    kernel<<<count, threads, 0, static_cast<cudaStream_t>(stream)>>>(operand, seed, k);
  }
}

void add_product(double* sums, const stretto_matmul_reduce_scatter_args_t& args, void* stream) {
  const auto kernel =
      args.input == STRETTO_MATMUL_BFLOAT16 ? multiply<__nv_bfloat16> : multiply<__nv_fp8_e4m3>;
  const dim3 blocks(divide_up(args.m, tile_side), divide_up(args.n, tile_side));
  if (args.m * args.n != 0) {
    kernel<<<blocks, dim3(side, side), 0, static_cast<cudaStream_t>(stream)>>>(sums, args);
  }
}

}  // namespace stretto::perf::matmul
