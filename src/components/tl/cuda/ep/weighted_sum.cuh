// Weighted sums of rows that lie side by side in a warp's tile, in float32 and in a fixed order.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
#include <utility>

#include "components/tl/cuda/device/tile.cuh"
#include "components/tl/cuda/ep/combine_params.h"

namespace stretto::gpu {

// Each codec turns 32 bits into `width` floats, and back with rounding to nearest.
struct Bfloat16 {
  static constexpr std::uint32_t width = 2;

  __device__ static void unpack(std::uint32_t word, float* values) {
    values[0] = __uint_as_float(word << 16);
    values[1] = __uint_as_float(word & 0xffff0000);
  }
  __device__ static std::uint32_t pack(const float* values) {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(values[0], values[1]);
    return pair.x | std::uint32_t{pair.y} << 16;
  }
};

struct Float16 {
  static constexpr std::uint32_t width = 2;

  __device__ static void unpack(std::uint32_t word, float* values) {
    values[0] = __half2float(__ushort_as_half(word & 0xffff));
    values[1] = __half2float(__ushort_as_half(word >> 16));
  }
  __device__ static std::uint32_t pack(const float* values) {
    const __half2_raw pair = __floats2half2_rn(values[0], values[1]);
    return pair.x | std::uint32_t{pair.y} << 16;
  }
};

struct Float32 {
  static constexpr std::uint32_t width = 1;

  __device__ static void unpack(std::uint32_t word, float* values) {
    values[0] = __uint_as_float(word);
  }
  __device__ static std::uint32_t pack(const float* values) { return __float_as_uint(values[0]); }
};

// The rows of one sum, and their weights.
struct WeightedRows {
  const std::byte* first;
  const float* weights;
  std::uint32_t stride;
  std::uint32_t count;
  // A bit for each row that ends a group. Groups are summed and rounded, and then added. Zero means
  // one plain sum.
  std::uint64_t rounds_after;
};

// The float32 sums of the values in a vector.
template <class Codec>
struct VectorSum {
  static constexpr std::uint32_t words = vector_bytes / sizeof(std::uint32_t);

  __device__ void add(uint4 vector, float weight) {
    const std::uint32_t packed[words] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
    for (std::uint32_t word = 0; word < words; ++word) {
      float values[Codec::width];
      Codec::unpack(packed[word], values);
#pragma unroll
      for (std::uint32_t i = 0; i < Codec::width; ++i) {
        sums[word][i] = __fmaf_rn(weight, values[i], sums[word][i]);
      }
    }
  }

  __device__ uint4 rounded() const {
    return {Codec::pack(sums[0]), Codec::pack(sums[1]), Codec::pack(sums[2]), Codec::pack(sums[3])};
  }

  float sums[words][Codec::width] = {};
};

// Sums a lane's vector in each of `granules` granules from `offset` on. They hide each other's
// latency.
template <class Codec, std::uint32_t granules>
__device__ std::array<uint4, granules> sum_vectors(const WeightedRows& terms,
                                                   std::uint32_t offset) {
  __builtin_assume(__isShared(terms.first) && __isShared(terms.weights));
  VectorSum<Codec> totals[granules];
  VectorSum<Codec> groups[granules];
  std::uint64_t rounds_after = terms.rounds_after;
  const auto* row = reinterpret_cast<const uint4*>(terms.first + offset);
#pragma unroll 1
  for (std::uint32_t term = 0; term < terms.count; ++term, rounds_after >>= 1) {
#pragma unroll
    for (std::uint32_t i = 0; i < granules; ++i) {
      groups[i].add(row[i * warp_size], terms.weights[term]);
    }
    row += terms.stride / vector_bytes;
    if (rounds_after % 2 != 0) {
#pragma unroll
      for (std::uint32_t i = 0; i < granules; ++i) {
        totals[i].add(std::exchange(groups[i], {}).rounded(), 1);
      }
    }
  }
  std::array<uint4, granules> sums;
#pragma unroll
  for (std::uint32_t i = 0; i < granules; ++i) {
    sums[i] = terms.rounds_after != 0 ? totals[i].rounded() : groups[i].rounded();
  }
  return sums;
}

// For an output that is aligned only as its elements are, or ends within a vector.
__device__ __noinline__ inline void store_ragged(std::byte* to, uint4 vector, std::uint32_t bytes) {
  const std::uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
  for (std::uint32_t half = 0; half < vector_bytes / 2; ++half) {
    if (2 * half < bytes) {
      reinterpret_cast<std::uint16_t*>(to)[half] = words[half / 2] >> (half % 2 * 16);
    }
  }
}

template <class Codec>
__device__ void sum_as(const WeightedRows& terms, std::byte* to, std::uint32_t bytes) {
  constexpr std::uint32_t granules = 2;
  constexpr std::uint32_t step = granules * sum_granule_bytes;
  const std::uint32_t in_steps = is_aligned(to, vector_bytes) ? bytes / step * step : 0;
  std::uint32_t at = lane() * vector_bytes;
#pragma unroll 1
  for (; at < in_steps; at += step) {
    const std::array<uint4, granules> sums = sum_vectors<Codec, granules>(terms, at);
#pragma unroll
    for (std::uint32_t i = 0; i < granules; ++i) {
      reinterpret_cast<uint4*>(to + at)[i * warp_size] = sums[i];
    }
  }
#pragma unroll 1
  for (; at < bytes; at += sum_granule_bytes) {
    const uint4 sum = sum_vectors<Codec, 1>(terms, at)[0];
    if (is_aligned(to, vector_bytes) && at + vector_bytes <= bytes) [[likely]] {
      *reinterpret_cast<uint4*>(to + at) = sum;
    } else {
      store_ragged(to + at, sum, bytes - at);
    }
  }
}

__device__ inline void sum_terms(Element element, const WeightedRows& terms, std::byte* to,
                                 std::uint32_t bytes) {
  switch (element) {
    case Element::bfloat16:
      return sum_as<Bfloat16>(terms, to, bytes);
    case Element::float16:
      return sum_as<Float16>(terms, to, bytes);
    case Element::float32:
      return sum_as<Float32>(terms, to, bytes);
  }
}

}  // namespace stretto::gpu
