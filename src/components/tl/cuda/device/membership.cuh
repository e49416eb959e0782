// How ranks agree on who takes part in a call that may mask. A rank that dies or arrives late may
// be seen by only some, which would then count rows and barriers differently. So there are two
// hops: every rank sends that it is present, and then the set of ranks that it found missing.
#pragma once

#include <optional>

#include "components/tl/cuda/device/wait.cuh"
#include "components/tl/cuda/device/warp.cuh"

namespace stretto::gpu {

// The two-hop agreement on absent ranks. A warp makes these calls, with a lane for each rank.
class MembershipAgreement {
 public:
  __device__ MembershipAgreement(const DeviceCommunicator& dev_comm, std::uint64_t earlier_calls)
      : dev_comm_(dev_comm), call_(earlier_calls + 1), set_(earlier_calls % packet_sets) {}

  __device__ void send_missing_set() const {
    __threadfence_system();
    send_to_all(&SignalPad::present_flags, 0);
    RankSet missed = 0;
    for (Rank peer = lane(); peer < dev_comm_.ranks; peer += warp_size) {
      if (is_lost(dev_comm_, peer) || !receive(&SignalPad::present_flags, peer)) {
        missed |= RankSet{1} << peer;
        mask_if_healthy(peer);
      }
    }
    send_to_all(&SignalPad::missing_sets, union_of(missed));
  }

  __device__ RankSet receive_missing_sets() const {
    const RankSet missed_here = receive(&SignalPad::missing_sets, dev_comm_.rank).value_or(0);
    RankSet absent = missed_here;
    for (Rank peer = lane(); peer < dev_comm_.ranks; peer += warp_size) {
      if ((missed_here >> peer & 1) == 0) {
        absent |= receive(&SignalPad::missing_sets, peer).value_or(0);
      }
    }
    absent = union_of(absent);
    for (Rank peer = lane(); peer < dev_comm_.ranks; peer += warp_size) {
      if (((absent & ~missed_here) >> peer & 1) != 0) {
        as_volatile(dev_comm_.status->lost[peer]) = 1;
      }
    }
    return absent;
  }

 private:
  using Packets = PacketSlot (SignalPad::*)[packet_sets][max_ranks];

  // A rank that has failed sends nothing, and so is masked itself.
  __device__ void send_to_all(Packets packets, RankSet payload) const {
    for (Rank peer = lane(); peer < dev_comm_.ranks && has_no_failure(dev_comm_);
         peer += warp_size) {
      ptx::store_packet((dev_comm_.signal_pad(peer).*packets)[set_][dev_comm_.rank],
                        {payload, call_});
    }
  }

  __device__ std::optional<RankSet> receive(Packets packets, Rank peer) const {
    Packet packet{};
    const bool received = await(dev_comm_, peer, [&] {
      packet = ptx::load_packet((dev_comm_.signal_pad(dev_comm_.rank).*packets)[set_][peer]);
      return packet.call == call_;
    });
    return received ? std::optional(packet.payload) : std::nullopt;
  }

  __device__ void mask_if_healthy(Rank peer) const {
    if (has_no_failure(dev_comm_)) {
      mask_rank(dev_comm_, peer);
    }
  }

  const DeviceCommunicator& dev_comm_;
  std::uint64_t call_;
  std::uint32_t set_;
};

// Returns the absent ranks. The whole block calls it, after block 0 has sent all of the call's
// packets. The present ranks have then sent theirs too.
__device__ __noinline__ inline RankSet vote_mask(const DeviceCommunicator& dev_comm,
                                                 std::uint64_t earlier_calls) {
  const MembershipAgreement agreement(dev_comm, earlier_calls);
  __syncthreads();
  if (blockIdx.x == 0 && warp_in_block() == 0) {
    agreement.send_missing_set();
  }
  __syncthreads();
  return agreement.receive_missing_sets();
}

}  // namespace stretto::gpu
