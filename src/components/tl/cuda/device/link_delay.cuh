// For tests: a build with NVCCFLAGS=-DSTRETTO_LINK_DELAY_NS=2000 makes each flag and each read
// between ranks take that much longer, as a link would. Ranks must share a GPU, for its clock.
// In other builds these functions are empty.
#pragma once

#include "components/tl/cuda/device/ptx.cuh"

#ifndef STRETTO_LINK_DELAY_NS
#define STRETTO_LINK_DELAY_NS 0
#endif

namespace stretto::gpu::link_delay {

inline constexpr std::uint64_t nanoseconds = STRETTO_LINK_DELAY_NS;

// These pick a row of SignalPad::sent_at.
constexpr std::uint32_t of_packets(std::uint64_t call) { return call % packet_sets; }
constexpr std::uint32_t of_barrier(std::uint64_t barrier) { return packet_sets + barrier % 2; }
constexpr std::uint32_t of_notices(std::uint64_t call) {
  return packet_sets + 2 + call % send_buffers;
}

__device__ inline void elapse_from(std::uint64_t time) {
  while (ptx::nanoseconds() < time + nanoseconds) {
  }
}

// Call it once a read from a peer has returned.
__device__ inline void after_read() {
  if constexpr (nanoseconds != 0) {
    elapse_from(ptx::nanoseconds());
  }
}

// The receiver waits, so that a sender is not held up and an old flag costs nothing.
__device__ inline void with_flag(const DeviceCommunicator& dev_comm, const void* flag,
                                 std::uint32_t row) {
  if constexpr (nanoseconds != 0) {
    const std::uint64_t offset = static_cast<const std::byte*>(flag) - dev_comm.arenas;
    // An exact division for each packet would cost a short call more than its delays.
    const float per_arena = 1 / static_cast<float>(dev_comm.arena_stride);
    const std::uint64_t middle = offset + dev_comm.arena_stride / 2;
    const auto receiver = static_cast<Rank>(static_cast<float>(middle) * per_arena);
    ptx::store_relaxed(dev_comm.signal_pad(receiver).sent_at[row][dev_comm.rank],
                       ptx::nanoseconds());
  }
}

__device__ inline void after_flag(const DeviceCommunicator& dev_comm, Rank sender,
                                  std::uint32_t row) {
  if constexpr (nanoseconds != 0) {
    if (sender != dev_comm.rank) {
      elapse_from(ptx::load_acquire(dev_comm.signal_pad(dev_comm.rank).sent_at[row][sender]));
    }
  }
}

}  // namespace stretto::gpu::link_delay
