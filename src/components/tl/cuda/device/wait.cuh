// How a kernel waits for another rank, with a timeout and checks for failure.
#pragma once

#include "components/tl/cuda/device/failure.cuh"
#include "components/tl/cuda/device/link_delay.cuh"

namespace stretto::gpu {

// Returns true in the last of `blocks` blocks to call it, with one thread each. The count is then
// reset for the next kernel.
__device__ inline bool counts_last(std::uint32_t& finished, std::uint32_t blocks) {
  return blocks == 1 || atomicInc(&finished, blocks - 1) == blocks - 1;
}

// The same, but that block also sees the others' writes.
__device__ inline bool is_last_block(std::uint32_t& finished, std::uint32_t blocks) {
  if (blocks == 1) {
    return true;
  }
  __threadfence();
  const bool last = counts_last(finished, blocks);
  __threadfence();
  return last;
}

// Reports the masked peer to this rank's host, and stops the peer's kernels in case it is still
// alive.
__device__ inline void mask_rank(const DeviceCommunicator& dev_comm, Rank peer) {
  as_volatile(dev_comm.status->lost[peer]) = 1;
  as_volatile(dev_comm.status->awaited[peer]) = 0;
  as_volatile(dev_comm.signal_pad(peer).failure) = failure_word(dev_comm, Cause::masked, peer);
  __threadfence_system();
}

// After a wait that returned false, true means that it masked its peer and the call continues.
__device__ inline bool has_no_failure(const DeviceCommunicator& dev_comm) {
  return as_volatile(dev_comm.signal_pad(dev_comm.rank).failure) == 0;
}

__device__ inline bool is_lost(const DeviceCommunicator& dev_comm, Rank peer) {
  return as_volatile(dev_comm.status->lost[peer]) != 0 ||
         (dev_comm.masks && as_volatile(dev_comm.signal_pad(dev_comm.rank).has_failed[peer]) != 0);
}

// Thousands of warps may wait for a late rank, and their reads of host memory would keep the bus
// busy long after it has come. So only a longer wait involves the host.
__device__ inline bool involves_host(const DeviceCommunicator& dev_comm, std::uint64_t since) {
  constexpr std::uint64_t short_wait_ns = 20'000'000;
  return dev_comm.masks || has_passed(since, std::min(dev_comm.timeout_ns, +short_wait_ns));
}

// `since` is zero at a wait's first check. Returns it for the next check, or zero if the wait must
// end.
__device__ __noinline__ inline std::uint64_t check_wait(const DeviceCommunicator& dev_comm,
                                                        Rank peer, std::uint64_t since) {
  since = since != 0 ? since : ptx::nanoseconds();
  if (has_no_failure(dev_comm) && !involves_host(dev_comm, since)) {
    return since;
  }
  as_volatile(dev_comm.status->awaited[peer]) = 1;  // Again, since a wait that has ended clears it.
  if (as_volatile(dev_comm.signal_pad(dev_comm.rank).failure) != 0 ||
      as_volatile(dev_comm.status->abort) != 0) {
    fail_call(dev_comm, Cause::aborted, peer);
    return 0;
  }
  // Another block of this rank may be waiting for the timeout of a peer that it will mask.
  const std::uint64_t timeout =
      dev_comm.timeout_ns * (dev_comm.masks && peer == dev_comm.rank ? 4 : 1);
  const bool late = has_passed(since, timeout);
  const bool has_exited = as_volatile(dev_comm.status->exited[peer]) != 0;
  if (!late && !has_exited && !is_lost(dev_comm, peer)) {
    return since;
  }
  if (dev_comm.masks && peer != dev_comm.rank) {
    mask_rank(dev_comm, peer);
  } else {
    fail_call(dev_comm,
              has_exited ? Cause::exited
              : late     ? Cause::timed_out
                         : Cause::aborted,
              peer);
  }
  return 0;
}

// Polls for something that `peer` writes. Returns false if the team has failed instead, or if the
// peer has been masked.
template <class Ready>
__device__ bool await(const DeviceCommunicator& dev_comm, Rank peer, Ready ready) {
  constexpr std::uint32_t polls_per_check = 4096;
  std::uint64_t since = 0;
#pragma unroll 1
  for (std::uint32_t polls = 1; !ready(); ++polls) {
    if (polls % polls_per_check == 0) [[unlikely]] {
      since = check_wait(dev_comm, peer, since);
      if (since == 0) {
        return false;
      }
    }
  }
  if (since != 0 && involves_host(dev_comm, since)) [[unlikely]] {
    as_volatile(dev_comm.status->awaited[peer]) = 0;
  }
  return true;
}

// Waits until the `blocks` blocks of `peer` have reached a barrier. A warp shares the work.
__device__ inline bool await_arrivals(const DeviceCommunicator& dev_comm, Rank peer,
                                      std::uint32_t blocks, std::uint64_t barrier) {
  const std::uint64_t* arrivals = dev_comm.signal_pad(dev_comm.rank).arrivals[peer];
  bool arrived = true;
#pragma unroll 1
  for (std::uint32_t block = threadIdx.x % warp_size; arrived && block < blocks;
       block += warp_size) {
    arrived = await(dev_comm, peer, [&] { return ptx::load_acquire(arrivals[block]) >= barrier; });
  }
  link_delay::after_flag(dev_comm, peer, link_delay::of_barrier(barrier));
  return arrived;
}

}  // namespace stretto::gpu
