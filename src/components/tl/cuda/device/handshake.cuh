// How a rank prepares its handshake. That needs nothing from the previous kernel, so it is done
// while that one still runs.
#pragma once

#include <bit>

#include "components/tl/cuda/device/warp.cuh"

namespace stretto::gpu {

// The first warp of a grid sends the handshakes. A lane serves every 32nd rank.
__device__ inline bool sends_handshakes() { return blockIdx.x == 0 && warp_in_block() == 0; }

// What one lane of that warp sends.
template <class PeerArgs>
struct OutgoingHandshake {
  template <class Visit>
  __device__ void for_each_peer(const DeviceCommunicator& dev_comm, Visit visit) {
#pragma unroll
    for (std::uint32_t turn = 0; turn < args.size(); ++turn) {
      if (const Rank peer = turn * warp_size + lane(); peer < dev_comm.ranks) {
        visit(peer, args[turn]);
      }
    }
  }

  PeerInfo self;
  std::array<PeerArgs, max_ranks / warp_size> args;  // With encoded addresses.
};

// Encodes the addresses of some buffers for the peers, and finds whether all can use them. The host
// may finish a mapping at any time, so the one warp decides for all peers.
class AddressEncoder {
 public:
  __device__ AddressEncoder(const DeviceCommunicator& dev_comm, std::uint64_t needed_slabs)
      : pad_(dev_comm.signal_pad(dev_comm.rank)),
        is_mapped_(needed_slabs <= pad_.advertised.slabs) {}

  __device__ std::uint64_t encode(const PeerAddress& address, Rank peer) {
    if (address.generation == 0) {
      return address.offset;
    }
    const std::uint64_t start = pad_.peer_addresses[address.row + peer] - address.generation;
    is_mapped_ &= start % PeerAddress::generations == 0;
    return start + address.offset;
  }

  // The whole warp calls it. If it is false, the peers ignore the addresses.
  __device__ bool all_have_mapped() const { return lanes_where(is_mapped_) == all_lanes; }

 private:
  const SignalPad& pad_;
  bool is_mapped_;
};

// For a call that tells all peers of the same buffers.
template <class PeerArgs>
__device__ OutgoingHandshake<PeerArgs> prepare_handshake(const DeviceCommunicator& dev_comm,
                                                         const Handshake<PeerArgs>& handshake,
                                                         bool prefers_direct) {
  OutgoingHandshake<PeerArgs> outgoing{};
  if (sends_handshakes()) {
    AddressEncoder encoder(dev_comm, handshake.needed_slabs);
    outgoing.for_each_peer(dev_comm, [&](Rank peer, PeerArgs& args) {
      auto words =
          std::bit_cast<std::array<std::uint64_t, Handshake<PeerArgs>::word_count>>(handshake.args);
#pragma unroll
      for (std::uint32_t word = 0; word < PeerArgs::pointers; ++word) {
        words[word] = encoder.encode(handshake.addresses[word], peer);
      }
      args = std::bit_cast<PeerArgs>(words);
    });
    const bool visible = encoder.all_have_mapped();
    outgoing.self = {.visible = visible, .allows_direct = prefers_direct && visible};
  }
  return outgoing;
}

}  // namespace stretto::gpu
