// Alltoall. Each rank pushes its blocks straight to their places. A rank whose buffer the others
// cannot address gets them through its window instead, a slice of every block in each round.
#include "components/tl/cuda/kernels/alltoall.h"
#include "components/tl/cuda/kernels/mover.cuh"

namespace stretto::gpu {
namespace {

class Alltoall : Mover<AlltoallPort> {
 public:
  __device__ explicit Alltoall(const AlltoallParams& params)
      : Mover(params.fabric), params_(params) {}

  __device__ void run() {
    session_.greet(params_.offer);
    if (!hear(params_.offer)) {
      return;
    }
    const bool staging = !session_.all_visible();
    slice_bytes_ = staging ? fabric_.half_window_bytes / fabric_.ranks / line_bytes * line_bytes
                           : longest_slice;
    for (round_ = 0;; ++round_) {
      push();
      const bool last = (round_ + 1) * slice_bytes_ >= params_.block_bytes;
      if (staging) {
        if (!barrier()) {
          return;
        }
        unstage();
      }
      if (last) {
        return staging ? leave() : leave_together();
      }
    }
  }

 private:
  static constexpr std::uint64_t longest_slice = 1 << 30;

  __device__ bool is_direct(Rank from, Rank to) const {
    return from == to || session_.attendee(to).visible != 0;
  }
  __device__ std::uint64_t slice_of_block(Rank block) const {
    return block * params_.block_bytes + round_ * slice_bytes_;
  }
  __device__ std::byte* staged_slice(Rank from, Rank to) const {
    return fabric_.window(to, round_) + from * slice_bytes_;
  }

  __device__ void push() {
    const Rank self = fabric_.rank;
    for_own_pieces([&](Rank peer, std::uint32_t offset, std::uint32_t bytes) {
      const std::byte* from = params_.source + slice_of_block(peer);
      std::byte* to = is_direct(self, peer) ? ports_[peer].blocks + slice_of_block(self)
                                            : staged_slice(self, peer);
      if (peer != self || from != to) {
        copy(to + offset, from + offset, bytes);
      }
    });
  }

  __device__ void unstage() {
    const Rank self = fabric_.rank;
    for_own_pieces([&](Rank peer, std::uint32_t offset, std::uint32_t bytes) {
      if (!is_direct(peer, self)) {
        copy(ports_[self].blocks + slice_of_block(peer) + offset, staged_slice(peer, self) + offset,
             bytes);
      }
    });
  }

  // Pieces go round the peers, and each rank starts at a different one.
  template <class Visit>
  __device__ void for_own_pieces(Visit visit) const {
    const auto bytes = static_cast<std::uint32_t>(
        std::min(slice_bytes_, params_.block_bytes - round_ * slice_bytes_));
    if (bytes == 0) {
      return;
    }
    const Cut cut = Cut::of(fabric_.ranks, bytes, warps_in_grid(), line_bytes, fabric_.tile_bytes);
    const std::uint32_t pieces = fabric_.ranks * cut.pieces_per_row;
    for (std::uint32_t piece = warp_in_grid(); piece < pieces; piece += warps_in_grid()) {
      const std::uint32_t column = piece / fabric_.ranks;
      const std::uint32_t offset = column * cut.piece_bytes;
      const Rank peer = (fabric_.rank + piece + piece_skew(column)) % fabric_.ranks;
      visit(peer, offset, std::min(cut.piece_bytes, bytes - offset));
    }
  }

  // Without it a warp would often serve one peer throughout, and some would finish early.
  __device__ std::uint32_t piece_skew(std::uint32_t column) const {
    return column * fabric_.ranks / warps_in_grid();
  }

  __device__ void copy(std::byte* to, const std::byte* from, std::uint32_t bytes) {
    relay(lane() == 0 ? to : nullptr, from, bytes);
  }

  const AlltoallParams& params_;
  std::uint64_t slice_bytes_ = 0;
  std::uint64_t round_ = 0;
};

__global__ __launch_bounds__(mover_threads,
                             1) void alltoall(const __grid_constant__ AlltoallParams params) {
  Alltoall(params).run();
}

}  // namespace

Kernel<AlltoallParams> alltoall_kernel() { return {reinterpret_cast<const void*>(alltoall)}; }

}  // namespace stretto::gpu
