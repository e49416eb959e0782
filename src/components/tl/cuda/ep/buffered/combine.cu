// Buffered combine. A rank stores each row to the buffer of its token's source rank, at the
// position of its slot. Only that rank has the weights, so it does all the sums. Its own rows stay
// where they are.
#include "components/tl/cuda/ep/buffered/call.cuh"
#include "components/tl/cuda/ep/token_sum.cuh"

namespace stretto::gpu {
namespace {

// One block's part of a SEND or a RECEIVE.
class BufferedCombine : BufferedCall {
 public:
  __device__ explicit BufferedCombine(const BufferedParams<CombineParams>& params)
      : BufferedCall(params), params_(params.call), args_(params_.handshake.args) {
    tile_.evict_loads_first();  // Each row is read once.
  }

  __device__ void send() {
    ctx_.set_plan_id(as_volatile(*table_.plan_id));
    const std::uint32_t most_tokens = as_volatile(*team_table_.most_tokens);
    if (begin_send()) {
      send_rows(most_tokens);
      end_send(args_.tokens, /*capacity=*/0);
    }
  }

  // A warp orders its first sum before the block waits for the peers.
  __device__ void receive() {
    const std::uint32_t pieces = args_.tokens * own_split_.pieces_per_row;
    bool has_waited = false;
#pragma unroll 1
    for (auto number = first_piece(); number < pieces || !has_waited; number += warps_in_grid()) {
      const Piece piece = own_split_.piece(number);
      const TokenSum sum = number < pieces ? order(piece.row) : TokenSum{};
      if (!std::exchange(has_waited, true) && !begin_receive()) {
        return;
      }
      if (number < pieces) {
        add(piece, sum);
      }
    }
    remote_bytes_.save(table_);
  }

 private:
  __device__ void send_rows(std::uint32_t most_tokens) {
    const std::uint32_t pieces = team_pieces(most_tokens);
#pragma unroll 1
    for (std::uint32_t number = first_piece(); number < pieces; number += warps_in_grid()) {
      const TeamPiece sent = team_piece(number);
      const Piece& piece = sent.piece;
      const Slot slot = slot_of(sent.source_rank, piece.row);
      const bool here = slot.rank == dev_comm_.rank;
      const bool leaves = here && slot.owns_row && sent.source_rank != dev_comm_.rank;
      const BufferedToken copy = buffered_token(sent.source_rank, piece.row);
      for_each_lane(lanes_where(leaves), [&](std::uint32_t owner) {
        tile_.fill(from_lane(owner, expert_row(params_, args_, slot)) + piece.offset, piece.bytes);
        tile_.await_loads();
        tile_.store(lane() == 0 ? copy.row(owner) + piece.offset : nullptr, piece.bytes);
      });
      if (params_.returns_weights && piece.offset == 0 && here) {
        copy.items[lane()] = __float_as_uint(row_weight(table_, args_, slot));
      }
    }
  }

  __device__ TokenSum order(std::uint32_t token) {
    const SlotWeight share =
        has_slot() ? weight_of(params_, token * table_.top_k + lane()) : SlotWeight{};
    Slot slot = slot_of(dev_comm_.rank, token);
    slot.weight = share.weight;
    slot.owns_row = slot.owns_row && !share.is_left_out;
    return order_sum(params_, slot);
  }

  __device__ void add(Piece piece, const TokenSum& sum) {
    const std::uint32_t token = piece.row;
    const Slot& slot = sum.slot;
    const BufferedToken copy = buffered_token(dev_comm_.rank, token);
    const bool is_remote = slot.rank != dev_comm_.rank;
    const std::byte* row = is_remote ? copy.row(lane()) : expert_row(params_, args_, slot);
    sum_token(params_, tile_, {sum.has_term ? row : nullptr, slot.weight, sum.position}, sum, token,
              piece);
    remote_bytes_.count(sum.has_term && is_remote, piece.bytes);
    if (params_.returns_weights && piece.offset == 0 && has_slot()) {
      params_.out_weights[token * table_.top_k + lane()] =
          slot.live ? __uint_as_float(copy.items[lane()]) : 0;
    }
  }

  const CombineParams& params_;
  const CombinePeerArgs& args_;
};

__global__ __launch_bounds__(copy_threads, 1) void send_rows(
    const __grid_constant__ BufferedParams<CombineParams> params) {
  BufferedCombine(params).send();
}

__global__ __launch_bounds__(copy_threads, 1) void sum_rows(
    const __grid_constant__ BufferedParams<CombineParams> params) {
  BufferedCombine(params).receive();
}

}  // namespace

Kernel<BufferedParams<CombineParams>> send_rows_kernel() {
  return {reinterpret_cast<const void*>(send_rows)};
}

Kernel<BufferedParams<CombineParams>> sum_rows_kernel() {
  return {reinterpret_cast<const void*>(sum_rows)};
}

}  // namespace stretto::gpu
