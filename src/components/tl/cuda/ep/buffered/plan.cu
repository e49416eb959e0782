// The end of a deferred plan. Each rank has been sent all ranks' topk_idx, and sorts them as one
// array. So all find the same routes, with no further exchange.
#include "components/tl/cuda/ep/buffered/notices.cuh"
#include "components/tl/cuda/ep/buffered/params.h"
#include "components/tl/cuda/ep/slot_sorter.cuh"

namespace stretto::gpu {
namespace {

// One block's part of that sort.
template <bool by_rank>
class DeferredPlan : SlotSorter<by_rank, /*one_block=*/false> {
  using Base = SlotSorter<by_rank, false>;
  using Base::all_;
  using Base::ctx_;
  using Base::dev_comm_;
  using Base::index_;
  using Base::own_;
  using Base::params_;
  using Base::table_;

 public:
  __device__ DeferredPlan(const DeferredPlanParams& params, std::uint64_t call,
                          PlanPeerArgs* peer_args, std::uint32_t* memory)
      : Base(params.plan, params.plan.dev_comm.rank, nullptr, peer_args, memory,
             first_slot(params, call)),
        call_(call),
        first_slot_(first_slot(params, call)),
        max_tokens_(params.team_table.max_tokens) {}

  __device__ void run() {
    this->count(/*plan_id=*/~static_cast<std::uint32_t>(call_));
    count_sources();
    if (!this->add_up_blocks([this] { return await_other_blocks(); })) {
      return;
    }
    ptx::allow_next_kernel();
    this->prepare();
#pragma unroll 1
    for (std::uint32_t i = threadIdx.x; i < index_.illegal_slots(); i += plan_threads) {
      all_[i] = own_[i];
    }
    if (__syncthreads_or(own_[index_.illegal_slots()] != 0) != 0) [[unlikely]] {
      find_illegal_slots();
    }
    this->template sort</*advances_epoch=*/false>();
  }

 private:
  __device__ static std::uint64_t first_slot(const DeferredPlanParams& params, std::uint64_t call) {
    return buffer_of(call) * (params.buffer_bytes / sizeof(std::int32_t));
  }

  __device__ void count_sources() const {
    std::int32_t* tokens_per_source = params_.plan.tokens_per_source;
    if (tokens_per_source != nullptr && this->sorts()) {
      this->share_.for_each_entry([&](const TopkEntry& entry) {
        if (entry.leads && entry.rank == dev_comm_.rank) {
          atomicAdd(&tokens_per_source[entry.token / max_tokens_], 1);
        }
      });
    }
  }

  // The team's barriers are numbered alike on all ranks, and ranks may receive at different points.
  __device__ bool await_other_blocks() {
    std::uint64_t* counted = buffered_calls(dev_comm_, dev_comm_.rank).counted;
    __syncthreads();
    if (threadIdx.x == 0) {
      ptx::store_release(counted[blockIdx.x], call_ + 1);
    }
    if (threadIdx.x < gridDim.x) {
      ctx_.await_peer(dev_comm_.rank,
                      [&] { return ptx::load_acquire(counted[threadIdx.x]) == call_ + 1; });
    }
    return ctx_.sync_ok();
  }

  // The reports want this rank's count of them, and the last rank that has any.
  __device__ void find_illegal_slots() const {
    const std::uint32_t counter = index_.illegal_slots();
    const std::uint32_t slots = max_tokens_ * table_.top_k;
    if (threadIdx.x == 0) {
      own_[counter] = 0;
    }
    __syncthreads();
#pragma unroll 1
    for (std::uint32_t slot = threadIdx.x; slot < index_.ranks * slots; slot += plan_threads) {
      if (!params_.routing.placement.is_legal(ep::index_at(params_.routing, first_slot_ + slot))) {
        atomicMax(&all_[counter], slot / slots + 1);
        atomicAdd(&own_[counter], slot / slots == dev_comm_.rank ? 1 : 0);
      }
    }
    __syncthreads();
  }

  std::uint64_t call_;
  std::uint64_t first_slot_;
  std::uint32_t max_tokens_;
};

template <bool by_rank>
__global__ __launch_bounds__(plan_threads, 1) void deferred_plan(
    const __grid_constant__ DeferredPlanParams params) {
  extern __shared__ std::uint32_t counters[];
  __shared__ PlanPeerArgs peer_args[max_ranks];
  __shared__ std::uint32_t tokens[max_ranks];
  const DeviceCommunicator& dev_comm = params.plan.dev_comm;
  KernelContext ctx(dev_comm, nullptr);
  const std::uint64_t call = as_volatile(params.plan.table.pending_call->buffered_call);
  Notice notice{};
  if (!await_notices(dev_comm, ctx, call, notice)) {
    return;
  }
  if (threadIdx.x < max_ranks) {
    peer_args[threadIdx.x].capacity = notice.capacity;
    tokens[threadIdx.x] = notice.tokens;
  }
  DeferredPlan<by_rank>(params, call, peer_args, counters).run();
  if (blockIdx.x == 0 && warp_in_block() == 1) {
    *params.team_table.most_tokens =
        __reduce_max_sync(all_lanes, std::max(tokens[lane()], tokens[warp_size + lane()]));
  }
}

}  // namespace

Kernel<DeferredPlanParams> deferred_plan_kernel(bool by_rank) {
  return {reinterpret_cast<const void*>(by_rank ? deferred_plan<true> : deferred_plan<false>)};
}

}  // namespace stretto::gpu
