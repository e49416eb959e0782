// Intranode plan. The counts are exchanged as packets.
#include "components/tl/cuda/ep/slot_sorter.cuh"

namespace stretto::gpu {
namespace {

// One block's part of an intranode plan.
template <bool by_rank, bool one_block>
class Plan : SlotSorter<by_rank, one_block> {
  using Base = SlotSorter<by_rank, one_block>;
  using Base::add_count;
  using Base::block;
  using Base::counter_sent;
  using Base::ctx_;
  using Base::dev_comm_;
  using Base::index_;
  using Base::own_;
  using Base::params_;

 public:
  __device__ Plan(const PlanParams& params, PeerInfo* peer_infos, PlanPeerArgs* peer_args,
                  std::uint32_t* memory)
      : Base(params, params.dev_comm.rank, peer_infos, peer_args, memory) {}

  __device__ void run() {
    if (!this->count_own()) {
      return;
    }
    ctx_.send_handshake(params_.handshake);
    send_counts();
    this->prepare();
    ctx_.receive_handshakes(params_.handshake, this->peer_args_);
    receive_counts();
    if (ctx_.sync_ok_and_fence()) {
      this->sort();
    }
  }

 private:
  // The last threads go first, since the first ones handle the handshakes.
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
      const std::uint64_t second = own_[counter_sent(peer, 2 * packet + 1)];
      ctx_.send(dev_comm_.signal_pad(peer).counts[dev_comm_.rank][ctx_.packet_set()][packet],
                second << 32 | own_[counter_sent(peer, 2 * packet)]);
    });
  }

  __device__ void receive_counts() {
    for_own_packets([&](Rank peer, std::uint32_t packet) {
      const std::uint64_t both =
          ctx_.receive(peer, ctx_.own_pad().counts[peer][ctx_.packet_set()][packet]);
      add_count(peer, 2 * packet, static_cast<std::uint32_t>(both));
      add_count(peer, 2 * packet + 1, static_cast<std::uint32_t>(both >> 32));
    });
  }
};

template <bool by_rank, bool one_block>
__global__ __launch_bounds__(plan_threads, 1) void plan(const __grid_constant__ PlanParams params) {
  extern __shared__ std::uint32_t counters[];
  __shared__ PeerInfo peer_infos[max_ranks];
  __shared__ PlanPeerArgs peer_args[max_ranks];
  Plan<by_rank, one_block>(params, peer_infos, peer_args, counters).run();
}

}  // namespace

Kernel<PlanParams> plan_kernel(bool by_rank, bool one_block) {
  void (*const variants[2][2])(PlanParams) = {{plan<false, false>, plan<false, true>},
                                              {plan<true, false>, plan<true, true>}};
  return {reinterpret_cast<const void*>(variants[by_rank][one_block])};
}

}  // namespace stretto::gpu
