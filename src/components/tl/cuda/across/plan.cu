// Plan between nodes. Each rank sends its tally to its relays. Every rank then puts its own and its
// guests' in its window, so that each node holds all tallies once.
#include "components/tl/cuda/across/ferry.cuh"
#include "components/tl/cuda/kernels/sorter.cuh"

namespace stretto::gpu {
namespace {

template <bool by_rank>
class FarPlan : Sorter<by_rank, false> {
  using Base = Sorter<by_rank, false>;
  using Base::fabric_;
  using Base::index_;
  using Base::params_;
  using Base::ports_;
  using Base::session_;

 public:
  __device__ FarPlan(const FarPlanParams& params, Attendee* attendees, PlanPort* ports,
                     std::uint32_t* memory)
      : Base(params.plan, params.ferry.geography.rank, attendees, ports, memory),
        geography_(params.ferry.geography),
        ledger_(*params.ferry.ledger),
        ferry_(params.ferry, params.plan.fabric, session_) {}

  __device__ void run() {
    if (!this->count_own()) {
      return;
    }
    session_.greet(params_.offer);
    this->prepare();
    session_.hear_greetings(params_.offer, ports_);
    if (!session_.all_well() || (blockIdx.x == 0 && !trade_tallies())) {
      return;
    }
    session_.arrive();
    if (!session_.await_all()) {
      return;
    }
    read_tallies();
    __syncthreads();
    this->sort();
  }

 private:
  __device__ std::uint32_t parcel_bytes() const { return tally_parcel_bytes(index_); }

  // A window holds its rank's tally, and then those of its guests.
  __device__ std::byte* shelf(Rank owner, std::uint32_t place) const {
    return fabric_.window(owner, 0) + place * parcel_bytes();
  }

  __device__ const std::byte* tally_of(Rank rank) const {
    const Whereabouts& where = geography_.of[rank];
    return geography_.is_far(rank) ? shelf(where.relay, 1 + where.berth) : shelf(where.index, 0);
  }

  __device__ static void copy_by_block(void* to, const void* from, std::uint32_t bytes) {
    for (std::uint32_t i = threadIdx.x; i < bytes / sizeof(std::uint32_t); i += plan_threads) {
      static_cast<std::uint32_t*>(to)[i] = static_cast<const std::uint32_t*>(from)[i];
    }
  }

  __device__ void write_tally(std::byte* parcel) const {
    copy_by_block(parcel + sizeof(ParcelHeader), this->own_, index_.size() * sizeof(std::uint32_t));
  }

  __device__ bool trade_tallies() {
    const auto tokens = static_cast<std::uint32_t>(params_.routing.num_tokens);
    if (!ferry_.take_lane() || !ferry_.await_room(0)) {
      return false;
    }
    for (std::uint32_t exit = 0; exit < geography_.exits(); ++exit) {
      write_tally(ferry_.outgoing(exit, 0));
    }
    __syncthreads();
    if (threadIdx.x < geography_.exits()) {
      ferry_.send(threadIdx.x, 0, tokens, parcel_bytes(), params_.plan.capacity);
    }
    std::byte* own = shelf(fabric_.rank, 0);
    write_tally(own);
    if (threadIdx.x == 0) {
      *reinterpret_cast<ParcelHeader*>(own) = {0, tokens, params_.plan.capacity};
      ledger_.remote_bytes = ledger_.network_bytes = ledger_.most_tokens = 0;
    }

    if (!ferry_.await_parcels(0)) {
      return false;
    }
    for (std::uint32_t berth = 0; berth < geography_.berths; ++berth) {
      copy_by_block(shelf(fabric_.rank, 1 + berth), ferry_.incoming(berth, 0), parcel_bytes());
    }
    __syncthreads();
    if (threadIdx.x < geography_.berths) {
      ferry_.answer(threadIdx.x, 0);
    }
    if (threadIdx.x == 0) {
      ferry_.leave_lane(1);
    }
    return true;
  }

  __device__ void read_tallies() const {
    const std::uint32_t told = this->counts_told();
    for (std::uint32_t i = threadIdx.x; i < index_.ranks * told; i += plan_threads) {
      const Rank peer = i / told;
      const auto* tally =
          reinterpret_cast<const std::uint32_t*>(tally_of(peer) + sizeof(ParcelHeader));
      this->add_count(peer, i % told, tally[this->counter_told(geography_.rank, i % told)]);
    }
    if (const Rank peer = threadIdx.x; peer < index_.ranks) {
      const ParcelHeader& header = header_of(tally_of(peer));
      ports_[peer].capacity = header.capacity;
      if (blockIdx.x == 0) {
        atomicMax(&ledger_.most_tokens, header.tokens);
      }
    }
  }

  const Geography& geography_;
  FarLedger& ledger_;
  Ferry ferry_;
};

template <bool by_rank>
__global__ __launch_bounds__(plan_threads,
                             1) void far_plan(const __grid_constant__ FarPlanParams params) {
  extern __shared__ std::uint32_t counters[];
  __shared__ Attendee attendees[most_ranks];
  __shared__ PlanPort ports[most_ranks];
  FarPlan<by_rank>(params, attendees, ports, counters).run();
}

}  // namespace

Kernel<FarPlanParams> far_plan_kernel(bool by_rank) {
  return {reinterpret_cast<const void*>(by_rank ? far_plan<true> : far_plan<false>)};
}

}  // namespace stretto::gpu
