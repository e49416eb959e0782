// Internode plan. Each rank sends its counters to its relays. A relay writes its own counters to
// its window, and after them the running totals over its receive queues. A rank then reads three
// arrays from each window of its node, however many nodes there are.
#include "components/tl/cuda/ep/internode/absent_ranks.cuh"
#include "components/tl/cuda/ep/slot_sorter.cuh"

namespace stretto::gpu {
namespace {

// One block's part of an internode plan.
template <bool by_rank>
class InternodePlan : SlotSorter<by_rank, false> {
  using Base = SlotSorter<by_rank, false>;
  using Base::all_;
  using Base::ctx_;
  using Base::dev_comm_;
  using Base::earlier_;
  using Base::index_;
  using Base::own_;
  using Base::params_;
  using Base::peer_args_;

 public:
  __device__ InternodePlan(const InternodePlanParams& params, PeerInfo* peer_infos,
                           PlanPeerArgs* peer_args, std::uint32_t* memory)
      : Base(params.plan, params.queues.relay_map.rank, peer_infos, peer_args, memory),
        relay_map_(params.queues.relay_map),
        max_pairs_(params.max_pairs),
        state_(*params.queues.state),
        queues_(params.queues, params.plan.dev_comm, ctx_, /*is_plan=*/true),
        absent_(params.queues, queues_) {}

  __device__ void run() {
    if (!this->count_own()) {
      return;
    }
    ctx_.send_handshake(params_.handshake);
    this->template prepare</*has_few_buckets=*/false>();
    ctx_.receive_handshakes(params_.handshake, peer_args_);
    if (!ctx_.sync_ok_and_fence() || (blockIdx.x == 0 && !exchange_counts())) {
      return;
    }
    ctx_.arrive();
    if (!ctx_.await_all()) {
      return;
    }
    read_totals();
    read_sources();
    if (blockIdx.x == 0 && warp_in_block() == plan_warps - 1) {
      read_max_pairs();
    }
    __syncthreads();
    this->sort();
  }

 private:
  __device__ std::uint32_t words() const { return index_.size() + round_lengths; }

  __device__ static std::uint32_t* words_in(std::byte* chunk) {
    return reinterpret_cast<std::uint32_t*>(chunk + sizeof(ChunkHeader));
  }

  // Chunk 0 is the owner's. Chunk q + 1 has the header from receive queue q, and the totals so far.
  __device__ std::byte* window_chunk(Rank owner, std::uint32_t index) const {
    return dev_comm_.window(owner, 0) + index * counts_chunk_bytes(index_);
  }

  __device__ std::uint32_t own_word_of(Rank owner, std::uint32_t word) const {
    return words_in(window_chunk(owner, 0))[word];
  }

  // The total over a relay's first `queues` receive queues.
  __device__ std::uint32_t relayed_word_of(Rank relay, std::uint32_t queues,
                                           std::uint32_t word) const {
    return queues != 0 ? words_in(window_chunk(relay, queues))[word] : 0;
  }

  __device__ bool exchange_counts() {
    const auto tokens = static_cast<std::uint32_t>(params_.routing.num_tokens);
    const bool masks = queues_.masks().is_enabled();
    const std::uint32_t rounds = masks ? AbsentRanks::round + 1 : 1;
    if (!queues_.acquire_ring() || !queues_.await_credit(rounds - 1)) {
      return false;
    }
    write_own_words();
    __syncthreads();
    if (threadIdx.x < relay_map_.send_queues()) {
      queues_.send(threadIdx.x, 0, tokens, counts_chunk_bytes(index_), params_.plan.capacity);
    }
    if (threadIdx.x == 0) {
      header_of(window_chunk(dev_comm_.rank, 0)) = {0, tokens, params_.plan.capacity};
      state_.remote_bytes = state_.network_bytes = state_.max_tokens = 0;
    }

    if (!queues_.await_chunks(0) || (masks && !absent_.agree())) {
      return false;
    }
    write_running_totals();
    __syncthreads();
    for (std::uint32_t round = 0; round < rounds && threadIdx.x < relay_map_.recv_queues; ++round) {
      queues_.reply(threadIdx.x, round);
    }
    if (threadIdx.x == 0) {
      queues_.release_ring(rounds);
    }
    return true;
  }

  __device__ void write_own_words() const {
    for (std::uint32_t word = threadIdx.x; word < words(); word += plan_threads) {
      const std::uint32_t value =
          word < index_.size() ? own_[word] : own_max_pairs(word - index_.size());
      words_in(window_chunk(dev_comm_.rank, 0))[word] = value;
      for (std::uint32_t send_queue = 0; send_queue < relay_map_.send_queues(); ++send_queue) {
        if (!queues_.masks().has_queue(send_queue)) {
          words_in(queues_.outgoing(send_queue, 0))[word] = value;
        }
      }
    }
  }

  __device__ std::uint32_t own_max_pairs(std::uint32_t length_index) const {
    std::uint32_t most = 0;
    for (std::uint32_t send_queue = 0; send_queue < relay_map_.send_queues(); ++send_queue) {
      most = std::max(most, max_pairs_[send_queue * round_lengths + length_index]);
    }
    return most;
  }

  // A thread loads from several chunks before it stores, so that the loads overlap.
  __device__ void write_running_totals() const {
    constexpr std::uint32_t in_flight = 8;
    const std::uint32_t queues = relay_map_.recv_queues;
    if (threadIdx.x < queues) {
      header_of(window_chunk(dev_comm_.rank, 1 + threadIdx.x)) =
          absent_.has_queue(threadIdx.x) ? ChunkHeader{}
                                         : header_of(queues_.incoming(threadIdx.x, 0));
    }
    for (std::uint32_t word = threadIdx.x; word < words(); word += plan_threads) {
      std::uint32_t total = 0;
      for (std::uint32_t first = 0; first < queues; first += in_flight) {
        std::uint32_t values[in_flight];
#pragma unroll
        for (std::uint32_t i = 0; i < in_flight; ++i) {
          values[i] = first + i < queues && !absent_.has_queue(first + i)
                          ? words_in(queues_.incoming(first + i, 0))[word]
                          : 0;
        }
#pragma unroll
        for (std::uint32_t i = 0; i < in_flight; ++i) {
          total = word < index_.size() ? total + values[i] : std::max(total, values[i]);
          if (first + i < queues) {
            words_in(window_chunk(dev_comm_.rank, 1 + first + i))[word] = total;
          }
        }
      }
    }
  }

  // The last counter that is sent is that of the illegal slots, which `read_sources` reads.
  __device__ void read_totals() const {
    for (std::uint32_t i = threadIdx.x; i < this->counts_sent() - 1; i += plan_threads) {
      const std::uint32_t counter = this->counter_sent(relay_map_.rank, i);
      std::uint32_t all = 0;
      std::uint32_t earlier = 0;
#pragma unroll 4
      for (Rank peer = 0; peer < dev_comm_.ranks; ++peer) {
        const RelayedRanks relayed = relay_map_.tables->relayed[peer];
        const std::uint32_t own = own_word_of(peer, counter);
        all += own + relayed_word_of(peer, relayed.all, counter);
        earlier +=
            (peer < dev_comm_.rank ? own : 0) + relayed_word_of(peer, relayed.earlier, counter);
      }
      all_[counter] = all;
      earlier_[counter] += earlier;
    }
  }

  __device__ void read_sources() const {
    static_assert(max_team_ranks <= plan_threads);
    const Rank source_rank = threadIdx.x;
    if (source_rank >= index_.ranks) {
      return;
    }
    const RankLocation where = relay_map_.location(source_rank);
    const bool is_remote = where.node != relay_map_.node;
    const auto counted = [&](std::uint32_t counter) {
      return is_remote ? relayed_word_of(where.relay, where.recv_queue + 1, counter) -
                             relayed_word_of(where.relay, where.recv_queue, counter)
                       : own_word_of(where.index, counter);
    };
    const ChunkHeader header = header_of(is_remote ? window_chunk(where.relay, 1 + where.recv_queue)
                                                   : window_chunk(where.index, 0));
    if (counted(index_.illegal_slots()) != 0) {
      atomicMax(&all_[index_.illegal_slots()], source_rank + 1);
    }
    peer_args_[source_rank].capacity = header.capacity;
    if (blockIdx.x == 0) {
      atomicMax(&state_.max_tokens, header.tokens);
    }
    if (blockIdx.x == 0 && params_.plan.tokens_per_source != nullptr) {
      params_.plan.tokens_per_source[source_rank] = counted(index_.of_rank(relay_map_.rank));
    }
  }

  __device__ void read_max_pairs() const {
    const std::uint32_t word = index_.size() + lane();
    std::uint32_t most = 0;
    for (Rank peer = 0; peer < dev_comm_.ranks; ++peer) {
      const std::uint32_t relayed =
          relayed_word_of(peer, relay_map_.tables->relayed[peer].all, word);
      most = std::max(most, std::max(own_word_of(peer, word), relayed));
    }
    state_.max_pairs[lane()] = most;
  }

  const RelayMap& relay_map_;
  const std::uint32_t* max_pairs_;
  InternodeState& state_;
  InternodeQueues queues_;
  AbsentRanks absent_;
};

template <bool by_rank>
__global__ __launch_bounds__(plan_threads, 1) void internode_plan(
    const __grid_constant__ InternodePlanParams params) {
  extern __shared__ std::uint32_t counters[];
  __shared__ PeerInfo peer_infos[max_ranks];
  __shared__ PlanPeerArgs peer_args[max_team_ranks];
  InternodePlan<by_rank>(params, peer_infos, peer_args, counters).run();
}

}  // namespace

Kernel<InternodePlanParams> internode_plan_kernel(bool by_rank) {
  return {reinterpret_cast<const void*>(by_rank ? internode_plan<true> : internode_plan<false>)};
}

}  // namespace stretto::gpu
