// The plan of a few tokens. Ranks exchange topk_idx in place of counts, with a thread and a packet
// for each slot of the team. Each then sorts all slots as one array, and so has every route.
#include "components/tl/cuda/ep/short/params.h"
#include "components/tl/cuda/ep/slot_sorter.cuh"

namespace stretto::gpu {
namespace {

// The one block of that plan.
template <bool by_rank>
class ShortPlan : SlotSorter<by_rank, /*one_block=*/true> {
  using Base = SlotSorter<by_rank, true>;
  using Base::all_;
  using Base::ctx_;
  using Base::dev_comm_;
  using Base::index_;
  using Base::own_;
  using Base::params_;
  using Base::share_;

 public:
  __device__ ShortPlan(const ShortPlanParams& params, PeerInfo* peer_infos, PlanPeerArgs* peer_args,
                       std::uint32_t* memory)
      : Base(params.plan, params.plan.dev_comm.rank, peer_infos, peer_args, memory,
             /*first_slot=*/std::nullopt),
        routing_(params.own_routing),
        source_rank_(share_.first_token() / params.max_tokens),
        slot_(share_.first_token() % params.max_tokens * routing_.top_k + share_.column()) {}

  __device__ void run() {
    const bool has_slot = share_.has_first_slot();
    if (has_slot) {
      const bool is_padding = slot_ >= routing_.num_tokens * routing_.top_k;
      ctx_.send(packet(source_rank_, dev_comm_.rank),
                is_padding ? ep::no_expert : ep::index_at(routing_, slot_));
    }
    ctx_.send_handshake(params_.handshake);
    this->begin_count(static_cast<std::uint32_t>(ctx_.calls()));
    this->clear_reports();
    // The last warps sort nothing.
    ctx_.receive_handshakes(params_.handshake, this->peer_args_, plan_threads - 1 - threadIdx.x);
    if (has_slot) {
      share_.set_first_index(ctx_.template receive</*acquires=*/false>(
          source_rank_, packet(dev_comm_.rank, source_rank_)));
    }
    count();
    if (!ctx_.sync_ok()) {
      return;
    }
    this->template offset_warps<by_rank>();
    __syncthreads();
    this->sort();
    if (params_.plan.tokens_per_source != nullptr && threadIdx.x < index_.ranks) {
      params_.plan.tokens_per_source[threadIdx.x] = own_[index_.of_rank(threadIdx.x)];
    }
  }

 private:
  __device__ PacketSlot& packet(Rank receiver, Rank sender) const {
    return dev_comm_.signal_pad(receiver).counts[sender][ctx_.packet_set()][slot_];
  }

  // `own_` gets this rank's illegal slots, and the tokens that it receives from each rank.
  __device__ void count() const {
    if (!this->sorts()) {
      return;
    }
    share_.for_each_entry([&](TopkEntry entry) {
      if (std::exchange(entry.illegal, false)) [[unlikely]] {
        atomicMax(&all_[index_.illegal_slots()], source_rank_ + 1);
        atomicAdd(&own_[index_.illegal_slots()], source_rank_ == dev_comm_.rank ? 1 : 0);
      }
      if (entry.leads && entry.rank == dev_comm_.rank) {
        atomicAdd(&own_[index_.of_rank(source_rank_)], 1);
      }
      this->count_entry(entry, all_);
    });
  }

  const stretto_ep_routing_t& routing_;  // This rank's.
  // This thread sorts that slot of that rank, and sends it the same slot of this one.
  Rank source_rank_;
  std::uint32_t slot_;
};

template <bool by_rank>
__global__ __launch_bounds__(plan_threads,
                             1) void short_plan(const __grid_constant__ ShortPlanParams params) {
  extern __shared__ std::uint32_t counters[];
  __shared__ PeerInfo peer_infos[max_ranks];
  __shared__ PlanPeerArgs peer_args[max_ranks];
  ShortPlan<by_rank>(params, peer_infos, peer_args, counters).run();
}

}  // namespace

Kernel<ShortPlanParams> short_plan_kernel(bool by_rank) {
  return {reinterpret_cast<const void*>(by_rank ? short_plan<true> : short_plan<false>)};
}

}  // namespace stretto::gpu
