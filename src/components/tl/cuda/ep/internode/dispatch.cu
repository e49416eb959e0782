// Internode dispatch, in rounds:
//   pack   A warp loads a piece of a token once, casts it if asked, and stores it to the chunk of
//          each other node that the token goes to.
//   copy   A relay copies the chunks that it has received to its window, and replies.
//   fetch  After a barrier, each rank loads the tokens routed to it, and stores them to its rows.
// A token's tag is its index on the source rank, and its items are its scales.
#include "components/tl/cuda/ep/internode/exchange.cuh"
#include "components/tl/cuda/ep/row_target.cuh"

namespace stretto::gpu {
namespace {

// One block's part of an internode dispatch.
class InternodeDispatch : public InternodeExchange {
 public:
  __device__ explicit InternodeDispatch(const InternodeParams<DispatchParams>& params)
      : InternodeExchange(params.intranode.exchange, params.internode), params_(params.intranode) {}

  __device__ bool send_phase() {
    reset_counters();
    for (std::uint32_t round = 0; round < rounds_in_send_phase(); ++round) {
      if (!pack(round) || !ctx_.local_barrier()) {
        return false;
      }
      send(round);
    }
    return true;
  }

  __device__ bool recv_phase() {
    for (std::uint32_t round = 0; round < rounds_; ++round) {
      const std::uint32_t ahead = round + send_ahead_rounds;
      const bool packs = ahead >= ring_depth && ahead < rounds_;
      if (!queues_.await_chunks(round)) {
        return false;
      }
      copy_to_window(round, [&](std::uint32_t tokens) { return format_.bytes(tokens); });
      if ((packs && !pack(ahead)) || !barrier()) {
        return false;
      }
      for_recv_queues([&](std::uint32_t recv_queue) { queues_.reply(recv_queue, round); });
      if (packs) {
        __syncthreads();  // A reply must not queue behind a chunk.
        send(ahead);
      }
      fetch(round);
    }
    return true;
  }

 private:
  __device__ bool pack(std::uint32_t round) {
    if (!queues_.await_credit(round)) {
      return false;
    }
    const std::uint32_t pieces = tokens_in(round) * exchange_.split.pieces_per_row;
    for (std::uint32_t piece = warp_in_grid(); piece < pieces; piece += warps_in_grid()) {
      pack_piece(round, exchange_.split.piece(piece));
    }
    return true;
  }

  __device__ void pack_piece(std::uint32_t round, Piece piece) {
    const std::uint32_t token = first_token(round) + piece.row;
    const OutgoingSlot out_slot = outgoing_slot_of(round, token);
    if (lanes_where(out_slot.leads) == 0) {
      return;
    }
    tile_.fill(params_.x + token * params_.format.source_bytes + piece.offset, piece.bytes);
    if (piece.offset == 0) {
      write_records(out_slot, token);
    }
    RowTarget target;
    if (out_slot.leads) {
      target = {out_slot.entry.row(0), out_slot.entry.items, 1};
    }
    cast_piece(params_, tile_, piece);
    tile_.await_loads();
    const ScaleRun scales = finish_piece(params_, tile_, token, piece);
    tile_.store(target.at(piece.offset), piece.bytes);
    write_scales(target, scales);
  }

  __device__ void send(std::uint32_t round) {
    send_chunks(round, [&](std::uint32_t tokens) {
      count_network_rows(tokens);
      return format_.bytes(tokens);
    });
  }

  __device__ void fetch(std::uint32_t round) {
    const DispatchPeerArgs& args = params_.handshake.args;
    for_relayed_tokens(round, [&](const ChunkEntry& entry, const Slot& slot, Rank source_rank) {
      const bool here = slot.rank == relay_map_.rank;
      const RowTarget target =
          here && slot.owns_row ? target_in(args, slot.row, params_.format) : RowTarget{};
      copy_via_tile(target.row, entry.row(0), params_.format.bytes);
      write_scales(target, {entry.items, 1, 0, params_.format.scale_items});
      write_metadata(table_, slot, here, source_rank, *entry.tag,
                     [&](Rank /*rank*/) -> const DispatchPeerArgs& { return args; });
    });
  }

  const DispatchParams& params_;
};

__global__ __launch_bounds__(copy_threads, 1) void internode_dispatch(
    const __grid_constant__ InternodeParams<DispatchParams> params) {
  InternodeExchange::run(InternodeDispatch(params));
}

}  // namespace

Kernel<InternodeParams<DispatchParams>> internode_dispatch_kernel() {
  return {reinterpret_cast<const void*>(internode_dispatch)};
}

}  // namespace stretto::gpu
