// Short dispatch. A rank has packets for each token of each source: the row, and then an item in
// each of the scales and the weights.
#include "components/tl/cuda/ep/short/call.cuh"
#include "components/tl/cuda/ep/unused_rows.cuh"

namespace stretto::gpu {
namespace {

// One block's part of a short dispatch.
class ShortDispatch : ShortCall<DispatchParams> {
 public:
  __device__ explicit ShortDispatch(const ShortParams<DispatchParams>& params)
      : ShortCall(params) {}

  __device__ void run() {
    send_pieces(args_.tokens * short_.own_pieces_per_row, [&](std::uint32_t number) {
      send(piece_of(number, short_.own_pieces_per_row, sent_piece_bytes, format_.source_bytes));
    });
    const bool ok = receive_pieces(
        short_.team_table.max_tokens * dev_comm_.ranks * short_.pieces_per_row,
        [&](std::uint32_t number) { return receive(number); },
        [&](const Received& received) { write(received); });
    // The plan may still be reporting, or halted, and work behind this kernel waits only for it.
    ptx::await_previous_kernel();
    if (ok) {
      end();
      // A plan that failed has not said which rows are unused.
      if (blockIdx.x >= short_.first_filling_block && has_no_failure(dev_comm_)) {
        fill_unused_rows(params_, tile_, short_.first_filling_block);
      }
    }
    Tile::await_stores();
  }

 private:
  // A piece in the tile, if the token has rows here. Its items follow the first one.
  struct Received {
    Slot slot;
    Rank source_rank;
    Piece piece;
  };

  __device__ PacketSlot* token_at(Rank owner, Rank source_rank, std::uint32_t token) const {
    return packets_of(owner) + (token * dev_comm_.ranks + source_rank) * short_.token_words;
  }

  // Only the stores need the plan.
  __device__ void send(Piece piece) {
    const std::uint32_t token = piece.row;
    tile_.fill(params_.x + token * format_.source_bytes + piece.offset, piece.bytes);
    const bool has_weights = piece.offset == 0 && exchange_.topk_weights != nullptr;
    const float weight =
        has_weights && has_slot() ? exchange_.topk_weights[token * table_.top_k + lane()] : 0;
    cast_piece(params_, tile_, piece);
    const ScaleRun scales = finish_piece(params_, tile_, token, piece);
    tile_.await_loads();
    std::uint64_t words[sent_piece_bytes / word_bytes / warp_size];
#pragma unroll
    for (std::uint32_t i = 0; i < std::size(words); ++i) {
      words[i] = tile_words()[i * warp_size + lane()];
    }

    ptx::fence_shared_proxy();  // The next piece is loaded over what a cast has written.
    const Slot slot = slot_of(dev_comm_.rank, token);
    const LaneMask leaders = lanes_where(slot.leads);
    PacketSlot* packets = token_at(slot.rank, dev_comm_.rank, token);
    for_each_lane(leaders, [&](std::uint32_t owner) {
      PacketSlot* to = from_lane(owner, packets) + piece.offset / word_bytes + lane();
#pragma unroll
      for (std::uint32_t i = 0; i < std::size(words); ++i) {
        if ((i * warp_size + lane()) * word_bytes < piece.bytes) {
          ctx_.send(to[i * warp_size], words[i]);
        }
      }
    });
    for_each_lane(scales.count != 0 || has_weights ? leaders : 0, [&](std::uint32_t owner) {
      PacketSlot* items = from_lane(owner, packets) + short_.row_words;
#pragma unroll 1
      for (std::uint32_t item = lane(); item < scales.count; item += warp_size) {
        ctx_.send(items[scales.first_column + item], scales.items[item * scales.stride]);
      }
      if (has_weights && has_slot()) {
        ctx_.send(items[format_.scale_items + lane()], __float_as_uint(weight));
      }
    });
    remote_bytes_.count(slot.leads && slot.rank != dev_comm_.rank,
                        piece.bytes + scales.count * sizeof(ep::ScaleItem));
  }

  __device__ Received receive(std::uint32_t number) {
    Piece piece = piece_of(number, short_.pieces_per_row, batch_bytes, format_.bytes);
    const Rank source_rank = piece.row % short_.ranks;
    piece.row = piece.row / short_.ranks;
    const Slot slot = slot_of(source_rank, piece.row);
    if (lanes_where(slot.rank == dev_comm_.rank) == 0) {
      return {slot};
    }
    tile_.await_store_reads();
    const PacketSlot* packets = token_at(dev_comm_.rank, source_rank, piece.row);
    const std::uint32_t items = piece.offset == 0 ? short_.token_words - short_.row_words : 0;
#pragma unroll 1
    for (std::uint32_t part = 0; part < (items != 0 ? 2 : 1); ++part) {
      receive_words(tile_words() + part * batch_words,
                    packets + (part == 0 ? piece.offset / word_bytes : short_.row_words),
                    part == 0 ? pieces_in(piece.bytes, word_bytes) : items,
                    [&](std::uint32_t) { return source_rank; });
    }
    return {slot, source_rank, piece};
  }

  __device__ void write(const Received& received) {
    auto [slot, source_rank, piece] = received;
    if (piece.bytes == 0) {
      return;
    }
    const bool here = slot.rank == dev_comm_.rank;
    const RowTarget target =
        here && slot.owns_row ? target_in(args_, slot.row, format_) : RowTarget{};
    tile_.store(target.at(piece.offset), piece.bytes);
    if (piece.offset == 0) {
      const std::uint64_t* items = tile_words() + batch_words;
      slot.weight = __uint_as_float(items[format_.scale_items + lane()]);
      write_scales(target, {reinterpret_cast<const ep::ScaleItem*>(items),
                            word_bytes / sizeof(ep::ScaleItem), 0, format_.scale_items});
      write_metadata(table_, slot, here, source_rank, piece.row,
                     [this](Rank) -> const DispatchPeerArgs& { return args_; });
    }
  }

  const DispatchPeerArgs& args_ = params_.handshake.args;
  const ep::RowFormat& format_ = params_.format;
};

__global__ __launch_bounds__(copy_threads, 1) void short_dispatch(
    const __grid_constant__ ShortParams<DispatchParams> params) {
  ShortDispatch(params).run();
}

}  // namespace

Kernel<ShortParams<DispatchParams>> short_dispatch_kernel() {
  return {reinterpret_cast<const void*>(short_dispatch)};
}

}  // namespace stretto::gpu
