// How ranks agree on who takes part in a call that may mask. One that dies or arrives while they
// wait may be heard by only some, and those would count rows and barriers differently. So there are
// two hops: every rank says that it is present, and then whom it has missed.
#pragma once

#include <optional>

#include "components/tl/cuda/kernels/wait.cuh"
#include "components/tl/cuda/kernels/warp.cuh"

namespace stretto::gpu {

// A warp makes these calls, with a lane for each rank.
class RollCall {
 public:
  __device__ RollCall(const Fabric& fabric, std::uint64_t earlier_calls)
      : fabric_(fabric), call_(earlier_calls + 1), set_(earlier_calls % packet_sets) {}

  __device__ void give_verdict() const {
    __threadfence_system();
    tell_all(&Mailbox::presences, 0);
    RankSet missed = 0;
    for (Rank peer = lane(); peer < fabric_.ranks; peer += warp_size) {
      if (is_lost(fabric_, peer) || !hear(&Mailbox::presences, peer)) {
        missed |= RankSet{1} << peer;
        mask_if_healthy(peer);
      }
    }
    tell_all(&Mailbox::verdicts, union_of(missed));
  }

  __device__ RankSet hear_verdicts() const {
    const RankSet missed_here = hear(&Mailbox::verdicts, fabric_.rank).value_or(0);
    RankSet absent = missed_here;
    for (Rank peer = lane(); peer < fabric_.ranks; peer += warp_size) {
      if ((missed_here >> peer & 1) == 0) {
        absent |= hear(&Mailbox::verdicts, peer).value_or(0);
      }
    }
    absent = union_of(absent);
    for (Rank peer = lane(); peer < fabric_.ranks; peer += warp_size) {
      if (((absent & ~missed_here) >> peer & 1) != 0) {
        fresh(fabric_.status->lost[peer]) = 1;
      }
    }
    return absent;
  }

 private:
  using Packets = Packet (Mailbox::*)[packet_sets][most_ranks];

  // A rank that has failed stays silent, and so is masked in its turn.
  __device__ void tell_all(Packets packets, RankSet payload) const {
    for (Rank peer = lane(); peer < fabric_.ranks && goes_on(fabric_); peer += warp_size) {
      ptx::store_packet((fabric_.mailbox(peer).*packets)[set_][fabric_.rank], {payload, call_});
    }
  }

  __device__ std::optional<RankSet> hear(Packets packets, Rank peer) const {
    Packet packet{};
    const bool heard = await(fabric_, peer, [&] {
      packet = ptx::load_packet((fabric_.mailbox(fabric_.rank).*packets)[set_][peer]);
      return packet.call == call_;
    });
    return heard ? std::optional(packet.payload) : std::nullopt;
  }

  __device__ void mask_if_healthy(Rank peer) const {
    if (goes_on(fabric_)) {
      mask_rank(fabric_, peer);
    }
  }

  const Fabric& fabric_;
  std::uint64_t call_;
  std::uint32_t set_;
};

// The whole block calls it, once block 0 has sent all of the call's packets. Those of the ranks
// that are not returned have then been sent too.
__device__ __noinline__ inline RankSet call_roll(const Fabric& fabric,
                                                 std::uint64_t earlier_calls) {
  const RollCall roll(fabric, earlier_calls);
  __syncthreads();
  if (blockIdx.x == 0 && warp_in_block() == 0) {
    roll.give_verdict();
  }
  __syncthreads();
  return roll.hear_verdicts();
}

}  // namespace stretto::gpu
