// What a kernel does when its call cannot succeed.
//
// By default it halts: it never ends, so that nothing behind it on the stream runs, and the host
// ends the process. Otherwise it ends, but only once no peer is writing to this rank's buffers.
#pragma once

#include <bit>

#include "components/tl/cuda/device/ptx.cuh"

namespace stretto::gpu {

template <class T>
__device__ volatile T& as_volatile(T& location) {
  return location;
}

__device__ inline std::uint32_t failure_word(const DeviceCommunicator& dev_comm, Cause cause,
                                             Rank culprit) {
  return std::bit_cast<std::uint32_t>(Failure{cause, static_cast<std::uint8_t>(dev_comm.rank),
                                              static_cast<std::uint16_t>(culprit)});
}

// The timer follows the wall clock, and so may step back.
__device__ inline bool has_passed(std::uint64_t since, std::uint64_t nanoseconds) {
  const std::uint64_t time = ptx::nanoseconds();
  return time > since && time - since > nanoseconds;
}

// Spins until the host ends the process. If it does not, as when the process is stopped, a trap
// discards the queued work.
__device__ __noinline__ inline void halt(const DeviceCommunicator& dev_comm, std::uint32_t word) {
  constexpr std::uint64_t timeout_ns = 30'000'000'000;
  as_volatile(dev_comm.status->halted) = word;
  __threadfence_system();
  for (const std::uint64_t since = ptx::nanoseconds(); !has_passed(since, timeout_ns);) {
    __nanosleep(100'000);
  }
  __trap();
}

// A block that may write to its peers' buffers sets its flag in `writers`, and then checks for a
// failure. A rank that fails publishes that, and then checks the flags. So either the block writes
// nothing, or the rank waits for it. One thread makes each of these two calls.
__device__ inline void end_writing(const DeviceCommunicator& dev_comm) {
  as_volatile(dev_comm.signal_pad(dev_comm.rank).writers[blockIdx.x]) = 0;
}

__device__ inline bool begin_writing(const DeviceCommunicator& dev_comm, std::uint64_t call) {
  SignalPad& own_pad = dev_comm.signal_pad(dev_comm.rank);
  as_volatile(own_pad.writers[blockIdx.x]) = static_cast<std::uint32_t>(call) << 1 | 1;
  __threadfence_system();
  const bool may_write = as_volatile(own_pad.failure) == 0;
  if (!may_write) {
    end_writing(dev_comm);
  }
  return may_write;
}

// A flag that changes belongs to a later call, which knows of the failure.
__device__ inline void await_writers(const DeviceCommunicator& dev_comm, Rank peer) {
  // A peer that masks continues its call, and may have to wait for a third rank's timeout.
  const std::uint64_t timeout_ns = 10'000'000'000 + (dev_comm.masks ? dev_comm.timeout_ns : 0);
  const std::uint64_t since = ptx::nanoseconds();
#pragma unroll 1
  for (std::uint32_t& flag : dev_comm.signal_pad(peer).writers) {
    const std::uint32_t call = as_volatile(flag);
    while (call != 0 && as_volatile(flag) == call &&
           as_volatile(dev_comm.status->exited[peer]) == 0) {
      as_volatile(dev_comm.status->awaited[peer]) = 1;
      if (has_passed(since, timeout_ns)) {
        halt(dev_comm, failure_word(dev_comm, Cause::still_writing, peer));
      }
    }
  }
}

// Reports a failure to this rank's host and to the kernels of all ranks. An earlier failure is
// kept. The caller's block must have no store to a peer's buffer in flight, and make none
// afterwards.
__device__ __noinline__ inline void fail_call(const DeviceCommunicator& dev_comm, Cause cause,
                                              Rank culprit) {
  const std::uint32_t own = failure_word(dev_comm, cause, culprit);
  const std::uint32_t earlier = atomicCAS(&dev_comm.signal_pad(dev_comm.rank).failure, 0, own);
  const std::uint32_t word = earlier != 0 ? earlier : own;
  as_volatile(dev_comm.status->failure) = word;
  const Cause first_cause = std::bit_cast<Failure>(word).cause;
  if (first_cause == Cause::masked) {
    as_volatile(dev_comm.status->lost[dev_comm.rank]) = 1;
  }
  // A rank that is masked, or whose host stops it, must not fail the others.
  const bool spreads =
      first_cause != Cause::masked && !(dev_comm.masks && first_cause == Cause::aborted);
  const RankSet peers = dev_comm.mapped_ranks & ~only_rank(dev_comm.rank);
#pragma unroll 1
  for (RankSet left = peers; left != 0; left &= left - 1) {
    SignalPad& signal_pad = dev_comm.signal_pad(__ffsll(left) - 1);
    if (!spreads) {
      as_volatile(signal_pad.has_failed[dev_comm.rank]) = 1;
    } else if (as_volatile(signal_pad.failure) == 0) {
      as_volatile(signal_pad.failure) = word;
    }
  }
  __threadfence_system();
  if (dev_comm.writes_to_peers) {
    end_writing(dev_comm);
  }
  if (dev_comm.halts) {
    halt(dev_comm, word);
  }
#pragma unroll 1
  for (RankSet left = dev_comm.is_written_by_peers ? peers : 0; left != 0; left &= left - 1) {
    await_writers(dev_comm, __ffsll(left) - 1);
  }
}

}  // namespace stretto::gpu
