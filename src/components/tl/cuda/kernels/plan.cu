// Plan on one node, where counts travel as packets.
#include "components/tl/cuda/kernels/sorter.cuh"

namespace stretto::gpu {
namespace {

template <bool by_rank, bool one_block>
class Plan : Sorter<by_rank, one_block> {
  using Base = Sorter<by_rank, one_block>;
  using Base::add_count;
  using Base::block;
  using Base::counter_told;
  using Base::fabric_;
  using Base::index_;
  using Base::own_;
  using Base::params_;
  using Base::session_;

 public:
  __device__ Plan(const PlanParams& params, Attendee* attendees, PlanPort* ports,
                  std::uint32_t* memory)
      : Base(params, params.fabric.rank, attendees, ports, memory) {}

  __device__ void run() {
    if (!this->count_own()) {
      return;
    }
    session_.greet(params_.offer);
    send_counts();
    this->prepare();
    session_.hear_greetings(params_.offer, this->ports_);
    receive_counts();
    if (session_.all_well()) {
      this->sort();
    }
  }

 private:
  // The last threads go first, since the first ones handle greetings.
  template <class Visit>
  __device__ void for_own_packets(Visit visit) const {
    const Divisor per_peer = params_.packets_per_peer;
#pragma unroll 1
    for (auto i = plan_threads - 1 - threadIdx.x; i < index_.ranks * per_peer; i += plan_threads) {
      visit(i / per_peer, i % per_peer);
    }
  }

  __device__ void send_counts() const {
    if (block() != 0) {
      return;
    }
    for_own_packets([&](Rank peer, std::uint32_t packet) {
      const std::uint64_t second = own_[counter_told(peer, 2 * packet + 1)];
      session_.send(fabric_.mailbox(peer).counts[fabric_.rank][session_.packet_set()][packet],
                    second << 32 | own_[counter_told(peer, 2 * packet)]);
    });
  }

  __device__ void receive_counts() {
    for_own_packets([&](Rank peer, std::uint32_t packet) {
      const std::uint64_t both =
          session_.receive(peer, session_.inbox().counts[peer][session_.packet_set()][packet]);
      add_count(peer, 2 * packet, static_cast<std::uint32_t>(both));
      add_count(peer, 2 * packet + 1, static_cast<std::uint32_t>(both >> 32));
    });
  }
};

template <bool by_rank, bool one_block>
__global__ __launch_bounds__(plan_threads, 1) void plan(const __grid_constant__ PlanParams params) {
  extern __shared__ std::uint32_t counters[];
  __shared__ Attendee attendees[most_ranks];
  __shared__ PlanPort ports[most_ranks];
  Plan<by_rank, one_block>(params, attendees, ports, counters).run();
}

}  // namespace

Kernel<PlanParams> plan_kernel(bool by_rank, bool one_block) {
  void (*const variants[2][2])(PlanParams) = {{plan<false, false>, plan<false, true>},
                                              {plan<true, false>, plan<true, true>}};
  return {reinterpret_cast<const void*>(variants[by_rank][one_block])};
}

}  // namespace stretto::gpu
