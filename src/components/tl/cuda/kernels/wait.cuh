// The one way in which a kernel waits for another rank.
#pragma once

#include "components/tl/cuda/kernels/failure.cuh"

namespace stretto::gpu {

// One thread of each of `blocks` blocks calls it. The last finds their writes done, and the count
// ready for the next kernel.
__device__ inline bool is_last_block(std::uint32_t& finished, std::uint32_t blocks) {
  if (blocks == 1) {
    return true;
  }
  __threadfence();
  const bool last = atomicInc(&finished, blocks - 1) == blocks - 1;
  __threadfence();
  return last;
}

// Tells this rank's host, and stops the peer's kernels in case it is still alive.
__device__ inline void mask_rank(const Fabric& fabric, Rank peer) {
  fresh(fabric.status->lost[peer]) = 1;
  fresh(fabric.status->awaited[peer]) = 0;
  fresh(fabric.mailbox(peer).failure) = failure_word(fabric, Cause::masked, peer);
  __threadfence_system();
}

// After a wait that returned false: whether it masked its peer, and the call goes on.
__device__ inline bool goes_on(const Fabric& fabric) {
  return fresh(fabric.mailbox(fabric.rank).failure) == 0;
}

__device__ inline bool is_lost(const Fabric& fabric, Rank peer) {
  return fresh(fabric.status->lost[peer]) != 0 ||
         (fabric.masks && fresh(fabric.mailbox(fabric.rank).has_quit[peer]) != 0);
}

// `since` is zero at a wait's first check. Returns it for the next, or zero after giving up.
__device__ __noinline__ inline std::uint64_t check_wait(const Fabric& fabric, Rank peer,
                                                        std::uint64_t since) {
  since = since != 0 ? since : ptx::nanoseconds();
  fresh(fabric.status->awaited[peer]) = 1;  // Again, since a wait that has ended clears it.
  if (fresh(fabric.mailbox(fabric.rank).failure) != 0 || fresh(fabric.status->abort) != 0) {
    give_up(fabric, Cause::aborted, peer);
    return 0;
  }
  // Another block of this rank may be waiting out a peer that it will mask.
  const std::uint64_t patience = fabric.patience_ns * (fabric.masks && peer == fabric.rank ? 4 : 1);
  const bool late = has_passed(since, patience);
  const bool has_exited = fresh(fabric.status->exited[peer]) != 0;
  if (!late && !has_exited && !is_lost(fabric, peer)) {
    return since;
  }
  if (fabric.masks && peer != fabric.rank) {
    mask_rank(fabric, peer);
  } else {
    give_up(fabric, has_exited ? Cause::exited : late ? Cause::timed_out : Cause::aborted, peer);
  }
  return 0;
}

// Polls for something that `peer` writes. Returns false if the team has failed instead, or if the
// peer has been masked.
template <class Ready>
__device__ bool await(const Fabric& fabric, Rank peer, Ready ready) {
  constexpr std::uint32_t polls_per_check = 4096;
  std::uint64_t since = 0;
#pragma unroll 1
  for (std::uint32_t polls = 1; !ready(); ++polls) {
    if (polls % polls_per_check == 0) [[unlikely]] {
      since = check_wait(fabric, peer, since);
      if (since == 0) {
        return false;
      }
    }
  }
  if (since != 0) [[unlikely]] {
    fresh(fabric.status->awaited[peer]) = 0;
  }
  return true;
}

// Waits until the `blocks` blocks of `peer` have reached a barrier. A warp shares the work.
__device__ inline bool await_arrivals(const Fabric& fabric, Rank peer, std::uint32_t blocks,
                                      std::uint64_t barrier) {
  const std::uint64_t* arrivals = fabric.mailbox(fabric.rank).arrivals[peer];
  bool arrived = true;
#pragma unroll 1
  for (std::uint32_t block = threadIdx.x % warp_size; arrived && block < blocks;
       block += warp_size) {
    arrived = await(fabric, peer, [&] { return ptx::load_acquire(arrivals[block]) >= barrier; });
  }
  return arrived;
}

}  // namespace stretto::gpu
