// Flow control between nodes. In each round every rank sends one chunk on each send queue, even if
// it is empty, and replies to the chunk on each receive queue. A reply frees the chunk's buffer at
// both ends, and may bring data back into the sender's.
#pragma once

#include "components/tl/cuda/ep/internode/peer_masks.cuh"

namespace stretto::gpu {

// One thread of a block serves each send queue, and each receive queue.
static_assert(max_team_ranks <= copy_threads);

__device__ inline ChunkHeader& header_of(std::byte* chunk) {
  return *reinterpret_cast<ChunkHeader*>(chunk);
}

// One block's view of the send and receive queues during a call. The whole block calls the methods
// that return a bool. After false, the kernel must return.
class InternodeQueues {
 public:
  // In a plan only block 0 uses the queues. Otherwise all blocks make the same waits.
  __device__ InternodeQueues(const QueueParams& params, const DeviceCommunicator& dev_comm,
                             KernelContext& ctx, bool is_plan)
      : params_(params),
        relay_map_(params.relay_map),
        dev_comm_(dev_comm),
        ctx_(ctx),
        is_plan_(is_plan) {}

  // The chunks of a masked peer must be neither read nor written: it may be alive, and use them.
  __device__ PeerMasks masks() const { return {params_, dev_comm_, ctx_}; }

  __device__ bool acquire_ring() {
    for (ring_ = 0; ring_ < rings_per_queue && params_.ring_usage->busy[ring_] != 0; ++ring_) {
    }
    if (ring_ == rings_per_queue) {
      ctx_.fail(Cause::no_free_ring, dev_comm_.rank);
      return false;
    }
    earlier_rounds_ = params_.ring_usage->rounds[ring_];
    if (blockIdx.x == 0 && threadIdx.x == 0) {
      as_volatile(params_.open_rings[ring_]) = 1;
    }
    return true;
  }

  __device__ void resume_ring() {
    ring_ = params_.state->ring;
    earlier_rounds_ = params_.ring_usage->rounds[ring_];
  }

  // One thread calls these two, after every block has reached a barrier.
  __device__ void hold_ring() const {
    params_.ring_usage->busy[ring_] = 1;
    params_.state->ring = ring_;
  }

  __device__ void release_ring(std::uint32_t rounds) const {
    params_.ring_usage->busy[ring_] = 0;
    params_.ring_usage->rounds[ring_] = earlier_rounds_ + rounds;
    as_volatile(params_.open_rings[ring_]) = 0;
  }

  __device__ std::byte* outgoing(std::uint32_t send_queue, std::uint32_t round) const {
    return params_.queue_memory + offset(send_queue, round);
  }
  __device__ std::byte* incoming(std::uint32_t recv_queue, std::uint32_t round) const {
    return params_.queue_memory + offset(relay_map_.index_of_recv_queue(recv_queue), round);
  }

  // Single threads call these two, after synchronising with all threads that wrote the chunk.
  __device__ void send(std::uint32_t send_queue, std::uint32_t round, std::uint32_t tokens,
                       std::uint32_t bytes, std::uint64_t capacity = 0) {
    if (!masks().has_queue(send_queue)) {
      header_of(outgoing(send_queue, round)) = {signature(), tokens, capacity};
      put(send_queue, round, 0, bytes, chunk_signal());
    }
  }

  __device__ void reply(std::uint32_t recv_queue, std::uint32_t round, std::uint32_t first = 0,
                        std::uint32_t end = 0) {
    if (!masks().has_queue(recv_queue)) {
      put(relay_map_.index_of_recv_queue(recv_queue), round, first, end, reply_signal());
    }
  }

  __device__ bool await_chunks(std::uint32_t round) {
    const std::uint64_t count = earlier_rounds_ + round + 1;
    if (masks().is_enabled() && !await_or_mask(chunk_signal(), count)) [[unlikely]] {
      return false;
    }
    if (const std::uint32_t recv_queue = threadIdx.x;
        recv_queue < relay_map_.recv_queues && !masks().has_queue(recv_queue)) {
      const Rank relayed_rank =
          relay_map_.endpoint(relay_map_.index_of_recv_queue(recv_queue)).peer;
      if (await_signal(relayed_rank, chunk_signal(), count) &&
          header_of(incoming(recv_queue, round)).signature != signature()) {
        ctx_.fail(Cause::mismatch, global_rank_id(relayed_rank));
      }
    }
    return ctx_.sync_ok_and_fence();
  }

  __device__ bool await_replies(std::uint32_t round) {
    return await_reply_count(earlier_rounds_ + round + 1);
  }

  // Waits until the round's outgoing chunks may be overwritten.
  __device__ bool await_credit(std::uint32_t round) {
    const std::uint64_t sent = earlier_rounds_ + round + 1;
    return sent <= ring_depth || await_reply_count(sent - ring_depth);
  }

 private:
  __device__ std::uint32_t signature() const {
    std::uint32_t hash = 0;
    for (std::uint32_t word = 0; masks().is_enabled() && !is_plan_ && word < absent_words; ++word) {
      hash = (hash ^ params_.state->absent[word]) * 0x9e3779b1;
      hash ^= hash >> 15;
    }
    return params_.signature + ctx_.plan_id() + hash;
  }

  __device__ std::uint32_t chunk_signal() const { return 2 * ring_; }
  __device__ std::uint32_t reply_signal() const { return 2 * ring_ + 1; }

  __device__ std::uint64_t offset(std::uint32_t queue, std::uint32_t round) const {
    const std::uint64_t index = ring_ * ring_depth + (earlier_rounds_ + round) % ring_depth;
    return (queue * chunks_per_queue + index) * params_.chunk_bytes;
  }

  // A short range is widened. What lies before it is equal at both ends, and the rest is unused.
  __device__ void put(std::uint32_t queue, std::uint32_t round, std::uint32_t first,
                      std::uint32_t end, std::uint32_t signal) {
    if (end != 0 && end - first < min_put_bytes) {
      end = end > min_put_bytes ? end : min_put_bytes;
      first = end - min_put_bytes;
    }
    const auto [peer, peer_queue] = relay_map_.endpoint(queue);
    const device::Channel channel(params_.channels, peer);
    if (channel.put_with_signal({0, offset(peer_queue, round) + first},
                                {0, offset(queue, round) + first}, end - first, signal) != UCC_OK) {
      ctx_.fail(Cause::aborted, global_rank_id(peer));
    }
  }

  __device__ bool await_or_mask(std::uint32_t signal, std::uint64_t count) {
    if (blockIdx.x == 0) {
      masks().await_or_mask(signal, count, /*barriers=*/is_plan_ ? 0 : 1);
    }
    return ctx_.sync_ok_and_fence() && (is_plan_ || ctx_.local_barrier());
  }

  __device__ bool await_reply_count(std::uint64_t count) {
    if (masks().is_enabled()) [[unlikely]] {
      return await_or_mask(reply_signal(), count);
    }
    if (threadIdx.x < relay_map_.send_queues()) {
      await_signal(relay_map_.endpoint(threadIdx.x).peer, reply_signal(), count);
    }
    return ctx_.sync_ok_and_fence();
  }

  __device__ bool await_signal(Rank peer, std::uint32_t signal, std::uint64_t count) {
    const device::Channel channel(params_.channels, peer);
    const bool arrived = await(dev_comm_, global_rank_id(peer),
                               [&] { return channel.signal_total(signal) >= count; });
    if (!arrived) {
      ctx_.fail(Cause::aborted, global_rank_id(peer));
    }
    return arrived;
  }

  const QueueParams& params_;
  const RelayMap& relay_map_;
  const DeviceCommunicator& dev_comm_;
  KernelContext& ctx_;
  bool is_plan_;
  std::uint32_t ring_ = 0;
  std::uint64_t earlier_rounds_ = 0;
};

}  // namespace stretto::gpu
