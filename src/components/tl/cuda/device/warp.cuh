// Warp-level helpers. A function that exchanges values must be called by a whole warp.
#pragma once

#include <algorithm>

#include "components/tl/cuda/device/division.h"

namespace stretto::gpu {

using LaneMask = std::uint32_t;
inline constexpr LaneMask all_lanes = ~LaneMask{0};

__device__ inline std::uint32_t lane() { return threadIdx.x % warp_size; }
__device__ inline std::uint32_t warp_in_block() { return threadIdx.x / warp_size; }
__device__ inline std::uint32_t warps_in_block() { return blockDim.x / warp_size; }

// Neighbouring numbers are on different blocks, so that little work still uses every SM.
__device__ inline std::uint32_t warp_in_grid() { return warp_in_block() * gridDim.x + blockIdx.x; }
__device__ inline std::uint32_t warps_in_grid() { return warps_in_block() * gridDim.x; }

__device__ inline LaneMask lanes_where(bool condition) {
  return __ballot_sync(all_lanes, condition);
}
__device__ inline LaneMask lanes_sharing(std::uint32_t value) {
  return __match_any_sync(all_lanes, value);
}
__device__ inline std::uint32_t first_of(LaneMask lanes) { return __ffs(lanes) - 1; }
__device__ inline std::uint32_t count_before(LaneMask lanes) {
  return __popc(lanes & ((1U << lane()) - 1));
}

template <class T>
__device__ T from_lane(std::uint32_t source, T value) {
  return __shfl_sync(all_lanes, value, source);
}

template <class T>
__device__ T* from_lane(std::uint32_t source, T* pointer) {
  return reinterpret_cast<T*>(from_lane(source, reinterpret_cast<std::uintptr_t>(pointer)));
}

// The sum over this lane and those before it.
template <class T>
__device__ T inclusive_scan(T value) {
  for (std::uint32_t distance = 1; distance < warp_size; distance *= 2) {
    const T earlier = __shfl_up_sync(all_lanes, value, distance);
    value += lane() >= distance ? earlier : 0;
  }
  return value;
}

__device__ inline RankSet union_of(RankSet own) {
  const RankSet high = __reduce_or_sync(all_lanes, static_cast<std::uint32_t>(own >> 32));
  return high << 32 | __reduce_or_sync(all_lanes, static_cast<std::uint32_t>(own));
}

__device__ inline std::uint64_t warp_sum(std::uint64_t value) {
  return from_lane(warp_size - 1, inclusive_scan(value));
}

template <class Visit>
__device__ void for_each_lane(LaneMask lanes, Visit visit) {
#pragma unroll 1
  for (; lanes != 0; lanes &= lanes - 1) {
    visit(first_of(lanes));
  }
}

__device__ inline bool is_aligned(const void* pointer, std::uint32_t alignment) {
  return reinterpret_cast<std::uintptr_t>(pointer) % alignment == 0;
}

}  // namespace stretto::gpu
