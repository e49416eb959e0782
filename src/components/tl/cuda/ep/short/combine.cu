// Short combine. A rank has packets for each granule of each of its tokens, with the token's rows
// side by side in the order of their addition. An item for each slot's weight follows.
#include "components/tl/cuda/ep/short/call.cuh"
#include "components/tl/cuda/ep/token_sum.cuh"

namespace stretto::gpu {
namespace {

// One block's part of a short combine.
class ShortCombine : ShortCall<CombineParams> {
 public:
  __device__ explicit ShortCombine(const ShortParams<CombineParams>& params) : ShortCall(params) {}

  __device__ void run() {
    send_pieces(short_.team_table.max_tokens * dev_comm_.ranks * short_.pieces_per_row,
                [&](std::uint32_t number) { send(number); });
    if (receive_pieces(
            args_.tokens * short_.own_pieces_per_row,
            [&](std::uint32_t number) { return receive(number); },
            [&](const Received& received) { write(received); })) {
      end();
    }
  }

 private:
  // The terms of a granule, in the tile.
  struct Received {
    Piece piece;
    std::uint32_t terms;
    std::uint64_t rounds_after;
  };

  __device__ PacketSlot* token_at(Rank owner, std::uint32_t token) const {
    return packets_of(owner) + token * short_.token_words;
  }

  __device__ std::uint32_t granule_at(std::uint32_t offset) const {
    return offset / word_bytes * table_.top_k;
  }

  // These two lie in the tile after the terms.
  __device__ float* weights() const {
    return reinterpret_cast<float*>(tile_words() + (max_short_top_k + 2) * words_per_granule);
  }
  __device__ Rank* senders() const { return reinterpret_cast<Rank*>(weights() + warp_size); }

  // A row's last granule is sent whole.
  __device__ void send(std::uint32_t number) {
    const Piece piece = piece_of(number, short_.pieces_per_row, batch_bytes, params_.row_bytes);
    const Rank source_rank = piece.row % short_.ranks;
    const std::uint32_t token = piece.row / short_.ranks;
    const Slot slot = slot_of(source_rank, token);
    const bool here = slot.rank == dev_comm_.rank;
    PacketSlot* packets = token_at(source_rank, token);
    for_each_lane(lanes_where(here && slot.owns_row), [&](std::uint32_t owner) {
      tile_.fill(from_lane(owner, expert_row(params_, args_, slot)) + piece.offset, piece.bytes);
      const std::uint32_t position =
          from_lane(owner, order_by_rank(slot.rank, slot.owns_row).position);
      PacketSlot* to = packets + granule_at(piece.offset) + position * words_per_granule + lane();
      const std::uint64_t* from = tile_words() + lane();
      tile_.await_loads();
#pragma unroll 1
      for (std::uint32_t at = 0; at < piece.bytes; at += sum_granule_bytes) {
        ctx_.send(to[0], from[0]);
        ctx_.send(to[warp_size], from[warp_size]);
        from += words_per_granule;
        to += granule_at(sum_granule_bytes);
      }
    });
    if (params_.returns_weights && piece.offset == 0 && here) {
      ctx_.send(packets[short_.row_words + lane()],
                __float_as_uint(row_weight(table_, args_, slot)));
    }
  }

  __device__ Received receive(std::uint32_t number) {
    const Piece piece =
        piece_of(number, short_.own_pieces_per_row, sum_granule_bytes, params_.row_bytes);
    const std::uint32_t index = piece.row * table_.top_k + lane();
    const SlotWeight share = has_slot() ? weight_of(params_, index) : SlotWeight{};
    const TokenSum sum = order_sum(params_, slot_of(dev_comm_.rank, piece.row));
    const std::uint32_t biases = params_.bias_count;
    if (biases != 0) {
      load_biases(piece);
    }
    if (sum.has_term) {
      weights()[sum.position] = share.weight;
      senders()[sum.position - biases] = sum.slot.rank;
    }
    __syncwarp();

    const PacketSlot* packets = token_at(dev_comm_.rank, piece.row);
    const std::uint32_t rows = __popc(lanes_where(sum.has_term));
#pragma unroll 1
    for (std::uint32_t first = 0; first < rows * words_per_granule; first += batch_words) {
      receive_words(
          tile_words() + biases * words_per_granule + first,
          packets + granule_at(piece.offset) + first,
          std::min(rows * words_per_granule - first, +batch_words),
          [&](std::uint32_t word) { return senders()[(first + word) / words_per_granule]; });
    }
    // Their ranks cannot know which rows are left out, and a weight of zero would keep a NaN.
    for_each_lane(lanes_where(sum.has_term && share.is_left_out), [&](std::uint32_t owner) {
      std::uint64_t* words = tile_words() + from_lane(owner, sum.position) * words_per_granule;
      words[lane()] = words[warp_size + lane()] = 0;
    });
    if (params_.returns_weights && piece.offset == 0 && has_slot()) {
      const PacketSlot& item = packets[short_.row_words + lane()];
      params_.out_weights[index] =
          sum.slot.live ? __uint_as_float(ctx_.receive</*acquires=*/false>(sum.slot.rank, item))
                        : 0;
    }
    remote_bytes_.count(sum.has_term && sum.slot.rank != dev_comm_.rank, piece.bytes);
    return {piece, biases + rows, sum.rounds_after};
  }

  __device__ void load_biases(Piece piece) {
    const std::uint64_t offset = std::uint64_t{piece.row} * params_.row_bytes + piece.offset;
    const bool has_bias = lane() < params_.bias_count;
    ptx::fence_shared_proxy();  // The previous piece was written here.
    tile_.load(has_bias ? params_.biases[lane()] + offset : nullptr, piece.bytes,
               lane() * sum_granule_bytes);
    tile_.await_loads();
    if (has_bias) {
      weights()[lane()] = 1;
    }
  }

  __device__ void write(const Received& received) {
    const Piece& piece = received.piece;
    sum_terms(params_.element,
              {tile_.data(), weights(), sum_granule_bytes, received.terms, received.rounds_after},
              params_.out + std::uint64_t{piece.row} * params_.row_bytes + piece.offset,
              piece.bytes);
    __syncwarp();
  }

  const CombinePeerArgs& args_ = params_.handshake.args;
};

__global__ __launch_bounds__(copy_threads, 1) void short_combine(
    const __grid_constant__ ShortParams<CombineParams> params) {
  ShortCombine(params).run();
}

}  // namespace

Kernel<ShortParams<CombineParams>> short_combine_kernel() {
  return {reinterpret_cast<const void*>(short_combine)};
}

}  // namespace stretto::gpu
