// What the kernels of a buffered dispatch and combine share. Ranks touch only each other's send
// buffers, and never each other's arguments. A warp handles one piece of a token at a time, with a
// lane for each top-k slot.
#pragma once

#include "components/tl/cuda/ep/buffered/notices.cuh"
#include "components/tl/cuda/ep/buffered/params.h"
#include "components/tl/cuda/ep/exchange_kernel.cuh"

namespace stretto::gpu {

// A piece of any rank's token, which is `piece.row`.
struct TeamPiece {
  Rank source_rank;
  Piece piece;
};

// The base class of the kernels that send or receive the rows of a buffered call. After a method
// returns false, the kernel must return.
class BufferedCall : protected ExchangeKernel<NoPeerArgs> {
 protected:
  template <class CallParams>
  __device__ explicit BufferedCall(const BufferedParams<CallParams>& params)
      : ExchangeKernel(params.call.exchange),
        layout_(params.layout),
        team_table_(params.team_table),
        own_split_(exchange_.split),
        team_split_(params.team_split) {}

  __device__ bool begin_send() {
    const bool ok = gpu::begin_send(dev_comm_, ctx_, call_);
    ptx::allow_next_kernel();
    return ok;
  }

  __device__ void end_send(std::uint32_t tokens, std::uint64_t capacity) const {
    Tile::await_stores();
    gpu::end_send(dev_comm_, ctx_, call_, {dev_comm_.signature, tokens, capacity},
                  table_.pending_call->buffered_call);
  }

  __device__ bool begin_receive() {
    call_ = as_volatile(table_.pending_call->buffered_call);
    Notice notice{};
    const bool ok = await_notices(dev_comm_, ctx_, call_, notice);
    ptx::allow_next_kernel();
    return ok;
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

  __device__ Slot slot_of(Rank source_rank, std::uint32_t token) {
    return team_slot(team_table_, source_rank, token);
  }

  // A warp takes every `warps_in_grid`th piece from this one on. The last warps go first, since the
  // first ones hear from the peers.
  __device__ static std::uint32_t first_piece() { return warps_in_grid() - 1 - warp_in_grid(); }

  __device__ std::uint32_t team_pieces(std::uint32_t most_tokens) const {
    return most_tokens * dev_comm_.ranks * team_split_.pieces_per_row;
  }

  __device__ TeamPiece team_piece(std::uint32_t number) const {
    Piece piece = team_split_.piece(number);
    const Rank source_rank = piece.row % dev_comm_.ranks;
    piece.row /= dev_comm_.ranks;
    return {source_rank, piece};
  }

  const BufferLayout& layout_;
  const TeamRouteTable& team_table_;
  const RowSplit& own_split_;
  const RowSplit& team_split_;
  RemoteBytes remote_bytes_;

 private:
  std::uint64_t call_ = 0;
};

}  // namespace stretto::gpu
