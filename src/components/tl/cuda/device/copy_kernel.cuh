#pragma once

#include "components/tl/cuda/device/block_ballot.cuh"
#include "components/tl/cuda/device/kernel_context.cuh"
#include "components/tl/cuda/device/tile.cuh"

namespace stretto::gpu {

// The base class of the kernels that move data through tiles. It holds the kernel context, the
// arguments of all ranks, and a tile for each warp.
template <class PeerArgs>
class CopyKernel {
 protected:
  // The tile comes first, since it need not wait for the previous kernel.
  __device__ explicit CopyKernel(const DeviceCommunicator& dev_comm)
      : dev_comm_(dev_comm),
        tile_(shared_memory() + warp_in_block() * dev_comm.tile_bytes,
              after_tiles() + warp_in_block(), dev_comm.use_tma),
        ctx_(dev_comm, peer_infos()),
        peer_args_(reinterpret_cast<PeerArgs*>(peer_infos() + dev_comm.ranks)) {}

  __device__ bool receive_handshakes(const Handshake<PeerArgs>& handshake) {
    ctx_.receive_handshakes(handshake, peer_args_);
    return ctx_.sync_ok_and_fence();
  }

  // Copies one buffer to each lane's `to`, which may be null.
  __device__ void copy_via_tile(std::byte* to, const std::byte* from, std::uint32_t bytes) {
#pragma unroll 1
    for (std::uint32_t at = 0; at < bytes; at += dev_comm_.tile_bytes) {
      const std::uint32_t part = std::min(dev_comm_.tile_bytes, bytes - at);
      tile_.fill(from + at, part);
      tile_.await_loads();
      link_delay::after_read();
      tile_.store(to != nullptr ? to + at : nullptr, part);
    }
  }

  __device__ BlockBallot threads_where(bool condition) const { return {condition, ballots()}; }

  __device__ void arrive() {
    Tile::await_stores();
    ctx_.arrive();
  }

  __device__ bool barrier() {
    arrive();
    return ctx_.await_all();
  }

  // Ends a call with a barrier, for which only block 0 keeps its SM.
  __device__ void end_with_barrier() {
    arrive();
    if (blockIdx.x == 0 && ctx_.await_all()) {
      ctx_.end();
    }
  }

  const DeviceCommunicator& dev_comm_;
  Tile tile_;
  KernelContext ctx_;
  PeerArgs* peer_args_;

 private:
  __device__ static std::byte* shared_memory() {
    extern __shared__ __align__(128) std::byte copy_kernel_memory[];
    return copy_kernel_memory;
  }

  __device__ std::uint64_t* after_tiles() const {
    return reinterpret_cast<std::uint64_t*>(shared_memory() + copy_warps * dev_comm_.tile_bytes);
  }
  __device__ LaneMask* ballots() const {
    return reinterpret_cast<LaneMask*>(after_tiles() + copy_warps);
  }
  __device__ PeerInfo* peer_infos() const {
    return reinterpret_cast<PeerInfo*>(ballots() + copy_warps);
  }
};

}  // namespace stretto::gpu
