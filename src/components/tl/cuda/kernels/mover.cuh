// What every kernel that moves data starts from: a session, the ports of all ranks, and a tile for
// each warp.
#pragma once

#include "components/tl/cuda/kernels/session.cuh"
#include "components/tl/cuda/kernels/tile.cuh"

namespace stretto::gpu {

template <class Port>
class Mover {
 protected:
  // `plan_id` is loaded before the tile's fence, behind which it would be a second cache miss.
  __device__ explicit Mover(const Fabric& fabric, std::uint32_t plan_id = 0)
      : fabric_(fabric),
        session_(fabric, reinterpret_cast<Attendee*>(after_tiles() + mover_warps)),
        tile_(shared_memory() + warp_in_block() * fabric.tile_bytes,
              after_tiles() + warp_in_block(), fabric.bulk_copies),
        ports_(reinterpret_cast<Port*>(after_tiles() + mover_warps + fabric.ranks)) {
    session_.follow_plan(plan_id);
  }

  __device__ bool hear(const Offer<Port>& offer) {
    session_.hear_greetings(offer, ports_);
    return session_.all_well();
  }

  // Copies one buffer to wherever each lane says, which may be nowhere.
  __device__ void relay(std::byte* to, const std::byte* from, std::uint32_t bytes) {
#pragma unroll 1
    for (std::uint32_t at = 0; at < bytes; at += fabric_.tile_bytes) {
      const std::uint32_t part = std::min(fabric_.tile_bytes, bytes - at);
      tile_.fill(from + at, part);
      tile_.await_loads();
      tile_.store(to != nullptr ? to + at : nullptr, part);
    }
  }

  __device__ void arrive() {
    Tile::await_stores();
    session_.arrive();
  }

  __device__ bool barrier() {
    arrive();
    return session_.await_all();
  }

  // Ends a call with a barrier, for which only block 0 keeps its SM.
  __device__ void leave_together() {
    arrive();
    if (blockIdx.x == 0 && session_.await_all()) {
      session_.end();
    }
  }

  const Fabric& fabric_;
  Session session_;
  Tile tile_;
  Port* ports_;

 private:
  __device__ static std::byte* shared_memory() {
    extern __shared__ __align__(128) std::byte mover_memory[];
    return mover_memory;
  }

  __device__ std::uint64_t* after_tiles() const {
    return reinterpret_cast<std::uint64_t*>(shared_memory() + mover_warps * fabric_.tile_bytes);
  }
};

}  // namespace stretto::gpu
