// Buffered dispatch. The SEND copies this rank's tokens to its own buffer, with their scales and
// then their weights as items. The RECEIVE loads each token that has rows here from its source.
#include "components/tl/cuda/ep/buffered/call.cuh"
#include "components/tl/cuda/ep/unused_rows.cuh"

namespace stretto::gpu {
namespace {

// One block's part of a SEND.
class SendTokens : BufferedCall {
 public:
  __device__ explicit SendTokens(const SendTokensParams& params)
      : BufferedCall(params), params_(params), dispatch_(params.call) {}

  __device__ void run() {
    if (!params_.sends_plan) {
      ctx_.set_plan_id(as_volatile(*table_.plan_id));
    }
    if (!begin_send()) {
      return;
    }
    const auto tokens = static_cast<std::uint32_t>(params_.routing.num_tokens);
    for_pieces(params_.sends_rows ? tokens : 0, [&](Piece piece) { send(piece); });
    if (params_.sends_plan) {
      send_plan();
    }
    end_send(tokens, params_.capacity);
  }

 private:
  __device__ void send(Piece piece) {
    const std::uint32_t token = piece.row;
    const BufferedToken copy = buffered_token(dev_comm_.rank, token);
    tile_.fill(dispatch_.x + token * dispatch_.format.source_bytes + piece.offset, piece.bytes);
    if (piece.offset == 0 && exchange_.topk_weights != nullptr && has_slot()) {
      copy.items[dispatch_.format.scale_items + lane()] =
          __float_as_uint(exchange_.topk_weights[token * table_.top_k + lane()]);
    }
    cast_piece(dispatch_, tile_, piece);
    const RowTarget target = lane() == 0 ? RowTarget{copy.row(0), copy.items, 1} : RowTarget{};
    write_scales(target, finish_piece(dispatch_, tile_, token, piece));
    tile_.await_loads();
    tile_.store(target.at(piece.offset), piece.bytes);
  }

  // Gives all ranks this one's topk_idx, padded with empty slots. The last warps go first, since a
  // few tokens leave them idle.
  __device__ void send_plan() const {
    const stretto_ep_routing_t& routing = params_.routing;
    const std::uint32_t slots = team_routes_.max_tokens * routing.top_k;
    const std::uint32_t thread = (warps_in_grid() - 1 - warp_in_grid()) * warp_size + lane();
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
    if (thread < dev_comm_.ranks && params_.tokens_per_source != nullptr) {
      params_.tokens_per_source[thread] = 0;
    }
  }

  const SendTokensParams& params_;
  const DispatchParams& dispatch_;
};

// One block's part of a RECEIVE.
class ReceiveTokens : BufferedCall {
 public:
  __device__ explicit ReceiveTokens(const BufferedParams<DispatchParams>& params)
      : BufferedCall(params), params_(params.call) {}

  __device__ void run() {
    const std::uint32_t most_tokens = as_volatile(*team_routes_.most_tokens);
    if (!begin_receive()) {
      return;
    }
    for_team_pieces(most_tokens, [&](Rank source_rank, Piece piece) { fetch(source_rank, piece); });
    fill_unused_rows(params_, tile_);
    remote_bytes_.save(table_);
    Tile::await_stores();
  }

 private:
  __device__ void fetch(Rank source_rank, Piece piece) {
    const ep::RowFormat& format = params_.format;
    const std::uint32_t token = piece.row;
    const std::uint32_t scale_items = piece.offset == 0 ? format.scale_items : 0;
    Slot slot = slot_of(source_rank, token);
    const bool here = slot.rank == dev_comm_.rank;
    remote_bytes_.count(slot.leads && !here && source_rank == dev_comm_.rank,
                        piece.bytes + scale_items * sizeof(ep::ScaleItem));
    if (lanes_where(here) == 0) {
      return;
    }
    const DispatchPeerArgs& args = params_.handshake.args;
    const BufferedToken copy = buffered_token(source_rank, token);
    const RowTarget target =
        here && slot.owns_row ? target_in(args, slot.row, format) : RowTarget{};
    tile_.fill(copy.row(0) + piece.offset, piece.bytes);
    if (piece.offset == 0) {
      if (args.weights != nullptr) {
        slot.weight = has_slot() ? __uint_as_float(copy.items[scale_items + lane()]) : 0;
      }
      write_scales(target, {copy.items, 1, 0, scale_items});
      write_metadata(table_, slot, here, source_rank, token,
                     [&](Rank) -> const DispatchPeerArgs& { return args; });
    }
    tile_.await_loads();
    link_delay::after_read();
    tile_.store(target.at(piece.offset), piece.bytes);
  }

  const DispatchParams& params_;
};

__global__ __launch_bounds__(copy_threads,
                             1) void send_tokens(const __grid_constant__ SendTokensParams params) {
  SendTokens(params).run();
}

__global__ __launch_bounds__(copy_threads, 1) void receive_tokens(
    const __grid_constant__ BufferedParams<DispatchParams> params) {
  ReceiveTokens(params).run();
}

}  // namespace

Kernel<SendTokensParams> send_tokens_kernel() {
  return {reinterpret_cast<const void*>(send_tokens)};
}

Kernel<BufferedParams<DispatchParams>> receive_tokens_kernel() {
  return {reinterpret_cast<const void*>(receive_tokens)};
}

}  // namespace stretto::gpu
