// The protocol of a buffered call. A SEND fills a send buffer, and then sends each rank a
// notice. A RECEIVE waits for all notices, and then reads. Neither advances the team's epoch, whose
// packet sets rely on each call waiting for all ranks.
//
// Call n uses buffer n % 4 of every rank, and a rank may send it only once it has received call
// n - 2. It then has all notices of n - 2, which their senders sent after receiving n - 4. So the
// buffer is free on all ranks, and nothing is acknowledged.
#pragma once

#include "components/tl/cuda/device/kernel_context.cuh"

namespace stretto::gpu {

// What a rank tells all others at the end of its SEND.
struct Notice {
  std::uint32_t signature;
  std::uint32_t tokens;
  std::uint64_t capacity;
};

using NoticeWords = std::array<std::uint64_t, notice_words>;

__device__ inline std::uint32_t buffer_of(std::uint64_t call) { return call % send_buffers; }

__device__ inline BufferedCalls& buffered_calls(const DeviceCommunicator& dev_comm, Rank owner) {
  return dev_comm.signal_pad(owner).buffered_calls;
}

// Sets `call` to the number of this SEND. The whole block calls these three functions, and the
// kernel must return if one returns false.
__device__ inline bool begin_send(const DeviceCommunicator& dev_comm, KernelContext& ctx,
                                  std::uint64_t& call) {
  const BufferedCalls& calls = buffered_calls(dev_comm, dev_comm.rank);
  call = as_volatile(calls.sent);
  if ((as_volatile(calls.open_buffers) >> buffer_of(call - 2) & 1) != 0) [[unlikely]] {
    ctx.fail(Cause::no_free_buffer, dev_comm.rank);
  }
  return ctx.sync_ok();
}

// The last block to get here sends the notices, and stores the call's number for its RECEIVE.
__device__ inline void end_send(const DeviceCommunicator& dev_comm, const KernelContext& ctx,
                                std::uint64_t call, Notice notice, std::uint64_t& pending_call) {
  ptx::fence_global_proxy();
  __syncthreads();
  if (warp_in_block() != 0 || lanes_where(ctx.is_last_block()) == 0) {
    return;
  }
  __syncwarp();
  __threadfence_system();
  // Ranks must also agree on which other calls came before this one.
  notice.signature += ctx.plan_id() + (static_cast<std::uint32_t>(ctx.calls()) << 16);
  const auto words = std::bit_cast<NoticeWords>(notice);
#pragma unroll 1
  for (Rank peer = lane(); peer < dev_comm.ranks; peer += warp_size) {
    PacketSlot* packets = buffered_calls(dev_comm, peer).notices[buffer_of(call)][dev_comm.rank];
    link_delay::with_flag(dev_comm, packets, link_delay::of_notices(call));
#pragma unroll
    for (std::uint32_t word = 0; word < notice_words; ++word) {
      ptx::store_packet(packets[word], {words[word], call + 1});
    }
  }
  if (lane() == 0) {
    BufferedCalls& calls = buffered_calls(dev_comm, dev_comm.rank);
    pending_call = call;
    calls.sent = call + 1;
    atomicOr(&calls.open_buffers, 1U << buffer_of(call));
  }
}

// A single thread calls it. Returns whether the notice has come.
__device__ inline bool read_notice(const DeviceCommunicator& dev_comm, std::uint64_t call,
                                   Rank peer, Notice& notice) {
  const PacketSlot* packets =
      buffered_calls(dev_comm, dev_comm.rank).notices[buffer_of(call)][peer];
  const Packet capacity = ptx::load_packet_relaxed(packets[1]);
  const Packet first = ptx::load_packet(packets[0]);
  notice = std::bit_cast<Notice>(NoticeWords{first.payload, capacity.payload});
  return first.call == call + 1 && capacity.call == call + 1;
}

// Thread r gets the notice of rank r.
__device__ inline bool await_notices(const DeviceCommunicator& dev_comm, KernelContext& ctx,
                                     std::uint64_t call, Notice& notice) {
  if (const Rank peer = threadIdx.x; peer < dev_comm.ranks && ctx.healthy()) {
    Notice own{};
    read_notice(dev_comm, call, dev_comm.rank, own);
    // A peer that begins a later call without a notice has not made this one.
    bool has_notice = false;
    ctx.await_peer(peer, [&] {
      if ((has_notice = read_notice(dev_comm, call, peer, notice))) {
        return true;
      }
      if (!ctx.has_handshake_of(peer)) {
        return false;
      }
      has_notice = read_notice(dev_comm, call, peer, notice);
      return true;
    });
    link_delay::after_flag(dev_comm, peer, link_delay::of_notices(call));
    if (ctx.healthy() && (!has_notice || notice.signature != own.signature)) [[unlikely]] {
      ctx.fail(Cause::mismatch, peer);
    }
  }
  if (blockIdx.x == 0 && threadIdx.x == blockDim.x - 1) {
    atomicAnd(&buffered_calls(dev_comm, dev_comm.rank).open_buffers, ~(1U << buffer_of(call)));
  }
  return ctx.sync_ok_and_fence();
}

}  // namespace stretto::gpu
