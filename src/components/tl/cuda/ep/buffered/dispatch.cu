// Buffered dispatch. A rank copies its tokens to its own buffer, with their scales and then their
// weights as items. It then loads each token that has rows here from its source's buffer.
#include "components/tl/cuda/ep/buffered/call.cuh"
#include "components/tl/cuda/ep/unused_rows.cuh"

namespace stretto::gpu {
namespace {

// One block's part of a SEND or a RECEIVE.
class BufferedDispatch : BufferedCall {
 public:
  __device__ explicit BufferedDispatch(const BufferedParams<DispatchParams>& params)
      : BufferedCall(params), params_(params.call), args_(params_.handshake.args) {}

  __device__ void send(const SendTokensParams& params) {
    if (!params.sends_plan) {
      ctx_.set_plan_id(as_volatile(*table_.plan_id));
    }
    if (!begin_send()) {
      return;
    }
    copy_tokens(params.sends_rows ? args_.tokens : 0);
    if (params.sends_plan) {
      send_plan(params);
    }
    end_send(args_.tokens, params.capacity);
  }

  __device__ void receive() {
    if (fetch_tokens()) {
      remote_bytes_.save(table_);
      fill_unused_rows(params_, tile_);
    }
    Tile::await_stores();
  }

 private:
  __device__ void copy_tokens(std::uint32_t tokens) {
    const std::uint32_t pieces = tokens * own_split_.pieces_per_row;
#pragma unroll 1
    for (std::uint32_t number = first_piece(); number < pieces; number += warps_in_grid()) {
      Piece piece = own_split_.piece(number);
      const std::uint32_t token = piece.row;
      tile_.fill(params_.x + token * params_.format.source_bytes + piece.offset, piece.bytes);
      const BufferedToken copy = buffered_token(dev_comm_.rank, token);
      if (piece.offset == 0 && exchange_.topk_weights != nullptr && has_slot()) {
        copy.items[params_.format.scale_items + lane()] =
            __float_as_uint(exchange_.topk_weights[token * table_.top_k + lane()]);
      }
      cast_piece(params_, tile_, piece);
      const RowTarget target = lane() == 0 ? RowTarget{copy.row(0), copy.items, 1} : RowTarget{};
      write_scales(target, finish_piece(params_, tile_, token, piece));
      tile_.await_loads();
      tile_.store(target.at(piece.offset), piece.bytes);
    }
  }

  // Gives all ranks this one's topk_idx, padded with empty slots.
  __device__ void send_plan(const SendTokensParams& params) const {
    const stretto_ep_routing_t& routing = params.routing;
    const std::uint32_t slots = team_table_.max_tokens * routing.top_k;
    const std::uint32_t thread = warp_in_grid() * warp_size + lane();
#pragma unroll 1
    for (std::uint32_t slot = thread; slot < slots; slot += warps_in_grid() * warp_size) {
      const std::int64_t index =
          slot < routing.num_tokens * routing.top_k ? ep::index_at(routing, slot) : ep::no_expert;
      // An illegal index stays illegal in 32 bits.
      const auto sent = static_cast<std::int32_t>(
          index >= ep::no_expert && index < routing.num_experts ? index : routing.num_experts);
#pragma unroll 1
      for (Rank peer = 0; peer < dev_comm_.ranks; ++peer) {
        reinterpret_cast<std::int32_t*>(buffer(peer))[dev_comm_.rank * slots + slot] = sent;
      }
    }
    // The plan's blocks add to these.
    if (thread < dev_comm_.ranks && params.tokens_per_source != nullptr) {
      params.tokens_per_source[thread] = 0;
    }
  }

  // A warp finds its first routes before the block waits for the peers.
  __device__ bool fetch_tokens() {
    const std::uint32_t pieces = team_pieces(as_volatile(*team_table_.most_tokens));
    bool has_waited = false;
#pragma unroll 1
    for (auto number = first_piece(); number < pieces || !has_waited; number += warps_in_grid()) {
      const auto [source_rank, piece] = team_piece(number);
      const Slot slot = number < pieces ? slot_of(source_rank, piece.row) : Slot{.rank = max_ranks};
      if (!std::exchange(has_waited, true) && !begin_receive()) {
        return false;
      }
      fetch(source_rank, piece, slot);
    }
    return true;
  }

  __device__ void fetch(Rank source_rank, Piece piece, Slot slot) {
    const ep::RowFormat& format = params_.format;
    const std::uint32_t scale_items = piece.offset == 0 ? format.scale_items : 0;
    const bool here = slot.rank == dev_comm_.rank;
    const bool has_rows = lanes_where(here) != 0;
    const BufferedToken copy = buffered_token(source_rank, piece.row);
    if (has_rows) {
      tile_.fill(copy.row(0) + piece.offset, piece.bytes);
    }
    remote_bytes_.count(slot.leads && !here && source_rank == dev_comm_.rank,
                        piece.bytes + scale_items * sizeof(ep::ScaleItem));
    if (!has_rows) {
      return;
    }
    const RowTarget target =
        here && slot.owns_row ? target_in(args_, slot.row, format) : RowTarget{};
    if (piece.offset == 0) {
      if (args_.weights != nullptr && has_slot()) {
        slot.weight = __uint_as_float(copy.items[scale_items + lane()]);
      }
      write_scales(target, {copy.items, 1, 0, scale_items});
      write_metadata(table_, slot, here, source_rank, piece.row,
                     [this](Rank) -> const DispatchPeerArgs& { return args_; });
    }
    tile_.await_loads();
    link_delay::after_read();
    tile_.store(target.at(piece.offset), piece.bytes);
  }

  const DispatchParams& params_;
  const DispatchPeerArgs& args_;
};

__global__ __launch_bounds__(copy_threads,
                             1) void send_tokens(const __grid_constant__ SendTokensParams params) {
  BufferedDispatch(params).send(params);
}

__global__ __launch_bounds__(copy_threads, 1) void receive_tokens(
    const __grid_constant__ BufferedParams<DispatchParams> params) {
  BufferedDispatch(params).receive();
}

}  // namespace

Kernel<SendTokensParams> send_tokens_kernel() {
  return {reinterpret_cast<const void*>(send_tokens)};
}

Kernel<BufferedParams<DispatchParams>> receive_tokens_kernel() {
  return {reinterpret_cast<const void*>(receive_tokens)};
}

}  // namespace stretto::gpu
