// Internode plan. Each rank sends its counters to its relays. Every rank then copies its own
// counters and those that it relays to its window, so that each node holds all ranks' counters
// once.
#include "components/tl/cuda/ep/internode/queues.cuh"
#include "components/tl/cuda/ep/slot_sorter.cuh"

namespace stretto::gpu {
namespace {

// One block's part of an internode plan.
template <bool by_rank>
class InternodePlan : SlotSorter<by_rank, false> {
  using Base = SlotSorter<by_rank, false>;
  using Base::ctx_;
  using Base::dev_comm_;
  using Base::index_;
  using Base::params_;
  using Base::peer_args_;

 public:
  __device__ InternodePlan(const InternodePlanParams& params, PeerInfo* peer_infos,
                           PlanPeerArgs* peer_args, std::uint32_t* memory)
      : Base(params.plan, params.queues.relay_map.rank, peer_infos, peer_args, memory),
        relay_map_(params.queues.relay_map),
        state_(*params.queues.state),
        queues_(params.queues, params.plan.dev_comm, ctx_) {}

  __device__ void run() {
    if (!this->count_own()) {
      return;
    }
    ctx_.send_handshake(params_.handshake);
    this->prepare();
    ctx_.receive_handshakes(params_.handshake, peer_args_);
    if (!ctx_.sync_ok_and_fence() || (blockIdx.x == 0 && !exchange_counts())) {
      return;
    }
    ctx_.arrive();
    if (!ctx_.await_all()) {
      return;
    }
    read_counts();
    __syncthreads();
    this->sort();
  }

 private:
  __device__ std::uint32_t chunk_bytes() const { return counts_chunk_bytes(index_); }

  // A window holds its owner's counters, and then those from each receive queue.
  __device__ std::byte* window_chunk(Rank owner, std::uint32_t index) const {
    return dev_comm_.window(owner, 0) + index * chunk_bytes();
  }

  __device__ const std::byte* counts_chunk_of(Rank rank) const {
    const RankLocation& where = relay_map_.locations[rank];
    return relay_map_.is_remote(rank) ? window_chunk(where.relay, 1 + where.recv_queue)
                                      : window_chunk(where.index, 0);
  }

  __device__ static void copy_by_block(void* to, const void* from, std::uint32_t bytes) {
    for (std::uint32_t i = threadIdx.x; i < bytes / sizeof(std::uint32_t); i += plan_threads) {
      static_cast<std::uint32_t*>(to)[i] = static_cast<const std::uint32_t*>(from)[i];
    }
  }

  __device__ void write_counts(std::byte* chunk) const {
    copy_by_block(chunk + sizeof(ChunkHeader), this->own_, index_.size() * sizeof(std::uint32_t));
  }

  __device__ bool exchange_counts() {
    const auto tokens = static_cast<std::uint32_t>(params_.routing.num_tokens);
    if (!queues_.acquire_ring() || !queues_.await_credit(0)) {
      return false;
    }
    for (std::uint32_t send_queue = 0; send_queue < relay_map_.send_queues(); ++send_queue) {
      write_counts(queues_.outgoing(send_queue, 0));
    }
    __syncthreads();
    if (threadIdx.x < relay_map_.send_queues()) {
      queues_.send(threadIdx.x, 0, tokens, chunk_bytes(), params_.plan.capacity);
    }
    std::byte* own = window_chunk(dev_comm_.rank, 0);
    write_counts(own);
    if (threadIdx.x == 0) {
      *reinterpret_cast<ChunkHeader*>(own) = {0, tokens, params_.plan.capacity};
      state_.remote_bytes = state_.network_bytes = state_.max_tokens = 0;
    }

    if (!queues_.await_chunks(0)) {
      return false;
    }
    for (std::uint32_t recv_queue = 0; recv_queue < relay_map_.recv_queues; ++recv_queue) {
      copy_by_block(window_chunk(dev_comm_.rank, 1 + recv_queue), queues_.incoming(recv_queue, 0),
                    chunk_bytes());
    }
    __syncthreads();
    if (threadIdx.x < relay_map_.recv_queues) {
      queues_.reply(threadIdx.x, 0);
    }
    if (threadIdx.x == 0) {
      queues_.release_ring(1);
    }
    return true;
  }

  __device__ void read_counts() const {
    const std::uint32_t sent = this->counts_sent();
    for (std::uint32_t i = threadIdx.x; i < index_.ranks * sent; i += plan_threads) {
      const Rank peer = i / sent;
      const auto* counters =
          reinterpret_cast<const std::uint32_t*>(counts_chunk_of(peer) + sizeof(ChunkHeader));
      this->add_count(peer, i % sent, counters[this->counter_sent(relay_map_.rank, i % sent)]);
    }
    if (const Rank peer = threadIdx.x; peer < index_.ranks) {
      const ChunkHeader& header = header_of(counts_chunk_of(peer));
      peer_args_[peer].capacity = header.capacity;
      if (blockIdx.x == 0) {
        atomicMax(&state_.max_tokens, header.tokens);
      }
    }
  }

  const RelayMap& relay_map_;
  InternodeState& state_;
  InternodeQueues queues_;
};

template <bool by_rank>
__global__ __launch_bounds__(plan_threads, 1) void internode_plan(
    const __grid_constant__ InternodePlanParams params) {
  extern __shared__ std::uint32_t counters[];
  __shared__ PeerInfo peer_infos[max_ranks];
  __shared__ PlanPeerArgs peer_args[max_ranks];
  InternodePlan<by_rank>(params, peer_infos, peer_args, counters).run();
}

}  // namespace

Kernel<InternodePlanParams> internode_plan_kernel(bool by_rank) {
  return {reinterpret_cast<const void*>(by_rank ? internode_plan<true> : internode_plan<false>)};
}

}  // namespace stretto::gpu
