// What a kernel does when its call cannot succeed.
//
// By default it halts: it never ends, so that nothing behind it on the stream runs, and the host
// ends the process. Otherwise it ends, but only once no peer is writing to this rank's buffers.
#pragma once

#include <bit>

#include "components/tl/cuda/kernels/ptx.cuh"

namespace stretto::gpu {

template <class T>
__device__ volatile T& fresh(T& place) {
  return place;
}

__device__ inline std::uint32_t failure_word(const Fabric& fabric, Cause cause, Rank culprit) {
  return std::bit_cast<std::uint32_t>(Failure{cause, static_cast<std::uint8_t>(fabric.rank),
                                              static_cast<std::uint8_t>(culprit), 0});
}

// The timer follows the wall clock, and so may step back.
__device__ inline bool has_passed(std::uint64_t since, std::uint64_t nanoseconds) {
  const std::uint64_t time = ptx::nanoseconds();
  return time > since && time - since > nanoseconds;
}

// If the host does not come, as in a stopped process, a trap discards what is queued.
__device__ __noinline__ inline void halt(const Fabric& fabric, std::uint32_t word) {
  constexpr std::uint64_t patience_ns = 30'000'000'000;
  fresh(fabric.status->halted) = word;
  __threadfence_system();
  for (const std::uint64_t since = ptx::nanoseconds(); !has_passed(since, patience_ns);) {
    __nanosleep(100'000);
  }
  __trap();
}

// A block that may write to its peers' buffers raises its flag in `writers`, and then looks for a
// failure. A rank that fails publishes that, and then looks at the flags. So either the block
// writes nothing, or the rank waits for it. One thread makes each of these two calls.
__device__ inline void end_writing(const Fabric& fabric) {
  fresh(fabric.mailbox(fabric.rank).writers[blockIdx.x]) = 0;
}

__device__ inline bool begin_writing(const Fabric& fabric, std::uint64_t call) {
  Mailbox& inbox = fabric.mailbox(fabric.rank);
  fresh(inbox.writers[blockIdx.x]) = static_cast<std::uint32_t>(call) << 1 | 1;
  __threadfence_system();
  const bool may_write = fresh(inbox.failure) == 0;
  if (!may_write) {
    end_writing(fabric);
  }
  return may_write;
}

// A flag that changes belongs to a later call, which knows of the failure.
__device__ inline void await_writers(const Fabric& fabric, Rank peer) {
  // A peer that masks goes on with its call, and may have to wait out a third rank.
  const std::uint64_t patience_ns = 10'000'000'000 + (fabric.masks ? fabric.patience_ns : 0);
  const std::uint64_t since = ptx::nanoseconds();
#pragma unroll 1
  for (std::uint32_t& flag : fabric.mailbox(peer).writers) {
    const std::uint32_t call = fresh(flag);
    while (call != 0 && fresh(flag) == call && fresh(fabric.status->exited[peer]) == 0) {
      fresh(fabric.status->awaited[peer]) = 1;
      if (has_passed(since, patience_ns)) {
        halt(fabric, failure_word(fabric, Cause::still_writing, peer));
      }
    }
  }
}

// Tells this rank's host and the kernels of all ranks. An earlier failure is kept. The caller's
// block has no store to a peer's buffer in flight, and makes none afterwards.
__device__ __noinline__ inline void give_up(const Fabric& fabric, Cause cause, Rank culprit) {
  const std::uint32_t own = failure_word(fabric, cause, culprit);
  const std::uint32_t earlier = atomicCAS(&fabric.mailbox(fabric.rank).failure, 0, own);
  const std::uint32_t word = earlier != 0 ? earlier : own;
  fresh(fabric.status->failure) = word;
  // A rank that is masked, or whose host stops it, must not take the others along.
  const Cause first_cause = std::bit_cast<Failure>(word).cause;
  const bool spreads =
      first_cause != Cause::masked && !(fabric.masks && first_cause == Cause::aborted);
  const RankSet peers = fabric.mapped_ranks & ~only_rank(fabric.rank);
#pragma unroll 1
  for (RankSet left = peers; left != 0; left &= left - 1) {
    Mailbox& mailbox = fabric.mailbox(__ffsll(left) - 1);
    if (!spreads) {
      fresh(mailbox.has_quit[fabric.rank]) = 1;
    } else if (fresh(mailbox.failure) == 0) {
      fresh(mailbox.failure) = word;
    }
  }
  __threadfence_system();
  if (fabric.writes_to_peers) {
    end_writing(fabric);
  }
  if (fabric.halts) {
    halt(fabric, word);
  }
#pragma unroll 1
  for (RankSet left = fabric.is_written_by_peers ? peers : 0; left != 0; left &= left - 1) {
    await_writers(fabric, __ffsll(left) - 1);
  }
}

}  // namespace stretto::gpu
