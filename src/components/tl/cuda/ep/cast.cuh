// BF16 to FP8, in place in a warp's tile.
#pragma once

#include <cuda_fp8.h>

#include "components/tl/cuda/device/tile.cuh"
#include "components/tl/cuda/ep/dispatch_params.h"

namespace stretto::gpu {

inline constexpr std::uint32_t channels_per_lane = vector_bytes / sizeof(std::uint16_t);

__device__ inline float magnitude_of_group(const float (&values)[channels_per_lane]) {
  float magnitude = 0;
#pragma unroll
  for (const float value : values) {
    magnitude = fmaxf(magnitude, fabsf(value));
  }
#pragma unroll
  for (auto distance = 1U; distance < ep::channels_per_scale / channels_per_lane; distance *= 2) {
    magnitude = fmaxf(magnitude, __shfl_xor_sync(all_lanes, magnitude, distance));
  }
  return magnitude;
}

__device__ inline std::uint32_t four_fp8(const float* values, float multiplier) {
  const auto two = [&](std::uint32_t at) -> std::uint32_t {
    return __nv_cvt_float2_to_fp8x2({values[at] * multiplier, values[at + 1] * multiplier},
                                    __NV_SATFINITE, __NV_E4M3);
  };
  return two(0) | two(2) << 16;
}

// Leaves `channels` bytes at the start of `tile`, and their scale items in `items`.
__device__ __noinline__ inline void cast_to_fp8(std::byte* tile, std::uint32_t channels,
                                                stretto_ep_cast_t cast, ep::ScaleItem* items) {
  __builtin_assume(__isShared(tile) && __isShared(items));
  constexpr std::uint32_t step = warp_size * channels_per_lane;
  // Zeros after the last channel leave the magnitude of a short group as it is.
  for (std::uint32_t at = channels + lane(); at < round_up(channels, step); at += warp_size) {
    reinterpret_cast<std::uint16_t*>(tile)[at] = 0;
  }
  if (lane() == 0) {
    items[ep::cast_scale_items(channels, cast) - 1] = 0;
  }
  __syncwarp();
  for (std::uint32_t first = 0; first < channels; first += step) {
    const std::uint32_t channel = first + lane() * channels_per_lane;
    const uint4 vector = reinterpret_cast<const uint4*>(tile)[channel / channels_per_lane];
    const std::uint32_t pairs[] = {vector.x, vector.y, vector.z, vector.w};
    float values[channels_per_lane];
#pragma unroll
    for (std::uint32_t i = 0; i < channels_per_lane; ++i) {
      values[i] = __uint_as_float(i % 2 == 0 ? pairs[i / 2] << 16 : pairs[i / 2] & 0xffff0000);
    }
    const ep::GroupScale scale = ep::scale_for(magnitude_of_group(values), cast);
    __syncwarp();
    reinterpret_cast<uint2*>(tile)[channel / channels_per_lane] = {
        four_fp8(values, scale.multiplier), four_fp8(values + 4, scale.multiplier)};
    if (channel % ep::channels_per_scale == 0 && channel < channels) {
      const std::uint32_t group = channel / ep::channels_per_scale;
      if (cast == STRETTO_EP_CAST_FP8_UE8M0) {
        reinterpret_cast<std::uint8_t*>(items)[group] = scale.exponent();
      } else {
        items[group] = scale.bits;
      }
    }
  }
  __syncwarp();
}

}  // namespace stretto::gpu
