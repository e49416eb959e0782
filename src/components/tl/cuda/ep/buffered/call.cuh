// What the kernels of a buffered dispatch and combine share. A warp handles one piece of a token at
// a time, with a lane for each top-k slot.
#pragma once

#include "components/tl/cuda/device/copy_kernel.cuh"
#include "components/tl/cuda/ep/buffered/notices.cuh"
#include "components/tl/cuda/ep/buffered/params.h"
#include "components/tl/cuda/ep/slot.cuh"

namespace stretto::gpu {

// The base class of the kernels that send or receive the rows of a buffered call.
class BufferedCall : protected CopyKernel<NoPeerArgs> {
 protected:
  template <class CallParams>
  __device__ explicit BufferedCall(const BufferedParams<CallParams>& params)
      : CopyKernel(params.call.exchange.dev_comm),
        exchange_(params.call.exchange),
        table_(exchange_.table),
        layout_(params.layout),
        team_routes_(params.team_routes) {}

  // The next kernel may start at once in both cases, since this one has no wait left.
  __device__ bool begin_send() {
    const bool ok = gpu::begin_send(dev_comm_, ctx_, call_);
    ptx::allow_next_kernel();
    return ok;
  }

  __device__ bool begin_receive() {
    call_ = as_volatile(table_.pending_call->buffered_call);
    Notice notice{};
    const bool ok = await_notices(dev_comm_, ctx_, call_, notice);
    ptx::allow_next_kernel();
    return ok;
  }

  __device__ void end_send(std::uint32_t tokens, std::uint64_t capacity) const {
    Tile::await_stores();
    gpu::end_send(dev_comm_, ctx_, call_, {dev_comm_.signature, tokens, capacity},
                  table_.pending_call->buffered_call);
  }

  __device__ std::byte* buffer(Rank owner) const {
    return dev_comm_.arena(owner) + layout_.arena_offset + buffer_of(call_) * layout_.buffer_bytes;
  }

  __device__ BufferedToken buffered_token(Rank owner, std::uint64_t token) const {
    return {
        buffer(owner) + layout_.rows_offset + token * layout_.rows_per_token * layout_.row_stride,
        layout_.row_stride, nullptr,
        reinterpret_cast<std::uint32_t*>(buffer(owner) + layout_.items_offset) +
            token * layout_.items_per_token};
  }

  __device__ bool has_slot() const { return lane() < table_.top_k; }

  // Its weight is 1.
  __device__ Slot slot_of(Rank source_rank, std::uint32_t token) const {
    const std::uint32_t first = (source_rank * team_routes_.max_tokens + token) * table_.top_k;
    const Route route = has_slot() ? team_routes_.routes[first + lane()] : Route{ep::no_expert, 0};
    const bool live = route.expert >= 0;
    const Rank rank =
        live ? static_cast<std::uint32_t>(route.expert) / table_.experts_per_rank : max_ranks;
    const bool leads = first_of(lanes_sharing(rank)) == lane() && live;
    return {{route.expert, route.row, 1}, rank, live, leads, table_.by_rank ? leads : live, live};
  }

  template <class Visit>
  __device__ void for_pieces(std::uint32_t rows, Visit visit) const {
    const std::uint32_t pieces = rows * exchange_.split.pieces_per_row;
#pragma unroll 1
    for (std::uint32_t piece = warp_in_grid(); piece < pieces; piece += warps_in_grid()) {
      visit(exchange_.split.piece(piece));
    }
  }

  // Visits the pieces of all ranks' tokens, with the source rank and the token as `piece.row`.
  template <class Visit>
  __device__ void for_team_pieces(std::uint32_t most_tokens, Visit visit) const {
    for_pieces(most_tokens * dev_comm_.ranks, [&](Piece piece) {
      const Rank source_rank = (piece.row + dev_comm_.rank) % dev_comm_.ranks;
      piece.row /= dev_comm_.ranks;
      visit(source_rank, piece);
    });
  }

  const ExchangeParams& exchange_;
  const RouteTable& table_;
  const BufferLayout& layout_;
  const TeamRoutes& team_routes_;
  RemoteBytes remote_bytes_;

 private:
  std::uint64_t call_ = 0;
};

}  // namespace stretto::gpu
