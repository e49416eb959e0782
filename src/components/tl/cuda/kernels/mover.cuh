// What every kernel that moves data starts from: a session, the ports of all ranks, and a tile for
// each warp.
#pragma once

#include "components/tl/cuda/kernels/session.cuh"
#include "components/tl/cuda/kernels/tile.cuh"

namespace stretto::gpu {

// Rows, cut into pieces that warps take in turn.
struct Cut {
  // Few rows are cut finer, so that every warp has work. `most_bytes` is rounded down to `granule`.
  __device__ Cut(const Fabric& fabric, std::uint32_t rows, std::uint32_t row_bytes,
                 std::uint32_t granule, std::uint32_t most_bytes)
      : row_bytes(row_bytes) {
    const std::uint32_t granules = pieces_in(row_bytes, granule);
    const std::uint32_t to_fit = pieces_in(granules, most_bytes / granule);
    const std::uint32_t to_spread =
        std::min(warps_in_grid() * fabric.pieces_per_warp / std::max(rows, 1U),
                 row_bytes / fabric.least_piece_bytes);
    piece_bytes = granule * pieces_in(granules, std::max(to_fit, to_spread));
    pieces_per_row = pieces_in(row_bytes, piece_bytes);
    pieces = rows * pieces_per_row;
  }

  struct Piece {
    std::uint32_t row;
    std::uint32_t offset;
    std::uint32_t bytes;
  };

  template <class Visit>
  __device__ void for_own_pieces(Visit visit) const {
    for (std::uint32_t piece = warp_in_grid(); piece < pieces; piece += warps_in_grid()) {
      const std::uint32_t offset = piece % pieces_per_row * piece_bytes;
      visit(Piece{piece / pieces_per_row, offset, std::min(piece_bytes, row_bytes - offset)});
    }
  }

  std::uint32_t row_bytes;
  std::uint32_t piece_bytes;
  std::uint32_t pieces_per_row;
  std::uint32_t pieces;
};

template <class Port>
class Mover {
 protected:
  __device__ explicit Mover(const Fabric& fabric)
      : fabric_(fabric),
        session_(fabric, reinterpret_cast<Attendee*>(after_tiles() + mover_warps)),
        tile_(shared_memory() + warp_in_block() * fabric.tile_bytes,
              after_tiles() + warp_in_block(), fabric.bulk_copies),
        ports_(reinterpret_cast<Port*>(after_tiles() + mover_warps + fabric.ranks)) {}

  __device__ bool meet(const Offer<Port>& offer) {
    session_.greet(offer);
    session_.hear_greetings(offer, ports_);
    return session_.all_well();
  }

  __device__ void arrive() {
    Tile::await_stores();
    session_.arrive();
  }

  __device__ bool barrier() {
    arrive();
    return session_.await_all();
  }

  // Ends a call whose last barrier has passed.
  __device__ void leave() const {
    Tile::await_stores();
    session_.end();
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
