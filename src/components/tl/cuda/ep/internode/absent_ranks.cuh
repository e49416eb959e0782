// How ranks between nodes agree on who takes part in a plan that may mask. A rank that stops may
// have sent its counts to only some, which would then number the rows differently. So in a second
// round each rank sends the set of those that it has masked, and all take the union.
//
// The unions can still differ if a second rank stops during that round. Every later chunk carries a
// hash of the set, so the team then fails before it moves a row.
#pragma once

#include "components/tl/cuda/ep/internode/queues.cuh"

namespace stretto::gpu {

// One block's part in that agreement, with a thread for each rank.
class AbsentRanks {
 public:
  static constexpr std::uint32_t round = 1;

  __device__ AbsentRanks(const QueueParams& params, InternodeQueues& queues)
      : relay_map_(params.relay_map), set_(params.state->absent), queues_(queues) {}

  // Masks the absent ranks, and leaves them in the handle's state. An absent rank is
  // sent no set that names it, and hears of its mask from its host.
  __device__ bool agree() const {
    const Rank other = threadIdx.x;
    const bool is_peer = other < relay_map_.ranks && other != relay_map_.rank;
    LaneMask absent = lanes_where(is_peer && queues_.masks().has_rank(other));
    for_own_words([&](std::uint32_t queue) { word_in(queues_.outgoing(queue, round)) = absent; });
    __syncthreads();
    if (threadIdx.x < relay_map_.send_queues()) {
      queues_.send(threadIdx.x, round, 0, sizeof(ChunkHeader) + sizeof set_);
    }

    if (!queues_.await_chunks(round)) {
      return false;
    }
    for_own_words([&](std::uint32_t queue) { absent |= word_in(queues_.incoming(queue, round)); });
    absent = __reduce_or_sync(all_lanes, absent);
    if (lane() == 0 && warp_in_block() < absent_words) {
      set_[warp_in_block()] = absent;
    }
    __syncthreads();  // Other warps may still be reading the masks.
    if ((absent >> lane() & 1) != 0 && is_peer) {
      queues_.masks().mask(relay_map_.send_queue_to(other), /*barriers=*/0);
    }
    __syncthreads();
    return true;
  }

  // Valid after `agree`.
  __device__ bool has_queue(std::uint32_t queue) const {
    if (!queues_.masks().is_enabled()) {
      return false;
    }
    const Rank peer = relay_map_.endpoint(queue).peer;
    return (set_[peer / warp_size] >> peer % warp_size & 1) != 0;
  }

 private:
  // A warp has one word of the set, and its lanes share the queues.
  template <class Visit>
  __device__ void for_own_words(Visit visit) const {
    for (std::uint32_t queue = lane();
         warp_in_block() < absent_words && queue < relay_map_.send_queues(); queue += warp_size) {
      if (!queues_.masks().has_queue(queue)) {
        visit(queue);
      }
    }
  }

  __device__ static std::uint32_t& word_in(std::byte* chunk) {
    return reinterpret_cast<std::uint32_t*>(chunk + sizeof(ChunkHeader))[warp_in_block()];
  }

  const RelayMap& relay_map_;
  std::uint32_t (&set_)[absent_words];
  InternodeQueues& queues_;
};

}  // namespace stretto::gpu
