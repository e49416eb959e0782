// What nvcc gives a kernel, for the host's compiler. Every warp function takes all lanes.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <type_traits>

#include "simulation/grid.h"

#undef __shared__
#undef __launch_bounds__
#undef __grid_constant__
#undef __noinline__
#undef __forceinline__
#define __shared__ thread_local
#define __launch_bounds__(...)
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#define __builtin_assume(condition)

namespace stretto::gpu {

namespace simulation = test::simulation;

struct Dimension {
  unsigned x;
};

#define threadIdx (Dimension{simulation::position.thread})
#define blockDim (Dimension{simulation::position.threads})
#define blockIdx (Dimension{simulation::position.block})
#define gridDim (Dimension{simulation::position.blocks})

inline void __syncthreads() { simulation::all_in_block(true); }
inline int __syncthreads_and(int condition) { return simulation::all_in_block(condition != 0); }
inline void __syncwarp() { simulation::exchange_in_warp(0); }

template <class T>
T __shfl_sync(unsigned /*lanes*/, T value, unsigned source) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  const auto& values = simulation::exchange_in_warp(std::bit_cast<Bits>(value));
  return std::bit_cast<T>(static_cast<Bits>(values[source % 32]));
}

template <class T>
T __shfl_up_sync(unsigned lanes, T value, unsigned distance) {
  const unsigned own = threadIdx.x % 32;
  return __shfl_sync(lanes, value, own >= distance ? own - distance : own);
}

template <class T>
T __shfl_xor_sync(unsigned lanes, T value, unsigned mask) {
  return __shfl_sync(lanes, value, threadIdx.x ^ mask);
}

inline unsigned lanes_that_pass(std::uint64_t own, std::uint64_t wanted) {
  const auto& values = simulation::exchange_in_warp(own);
  unsigned lanes = 0;
  for (unsigned lane = 0; lane < 32; ++lane) {
    lanes |= unsigned{values[lane] == wanted} << lane;
  }
  return lanes;
}

inline unsigned __ballot_sync(unsigned /*lanes*/, bool condition) {
  return lanes_that_pass(condition, 1);
}
inline unsigned __match_any_sync(unsigned /*lanes*/, unsigned value) {
  return lanes_that_pass(value, value);
}
inline unsigned __reduce_max_sync(unsigned /*lanes*/, unsigned value) {
  return std::ranges::max(simulation::exchange_in_warp(value));
}
inline unsigned __reduce_or_sync(unsigned /*lanes*/, unsigned value) {
  const auto& values = simulation::exchange_in_warp(value);
  return std::accumulate(values.begin(), values.end(), std::uint64_t{0}, std::bit_or());
}

template <class T, class Change>
T change_atomically(T* location, Change change) {
  const std::atomic_ref atomic(*location);
  T before = atomic.load();
  while (!atomic.compare_exchange_weak(before, change(before))) {
  }
  return before;
}

template <class T>
T atomicAdd(T* location, std::type_identity_t<T> amount) {
  return std::atomic_ref(*location).fetch_add(amount);
}
inline unsigned atomicMax(unsigned* location, unsigned value) {
  return change_atomically(location, [&](unsigned old) { return std::max(old, value); });
}
inline unsigned atomicInc(unsigned* location, unsigned last) {
  return change_atomically(location, [&](unsigned old) { return old >= last ? 0 : old + 1; });
}
inline unsigned atomicCAS(unsigned* location, unsigned expected, unsigned value) {
  return change_atomically(location, [&](unsigned old) { return old == expected ? value : old; });
}

inline void __threadfence() { __sync_synchronize(); }
inline void __threadfence_system() { __sync_synchronize(); }
inline void __nanosleep(unsigned /*nanoseconds*/) { simulation::yield(); }
[[noreturn]] inline void __trap() { std::abort(); }

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __popcll(std::uint64_t bits) { return std::popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __ffsll(std::uint64_t bits) { return __builtin_ffsll(bits); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __fmaf_rn(float a, float b, float c) { return std::fma(a, b, c); }

}  // namespace stretto::gpu
