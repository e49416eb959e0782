// Intranode combine, in rounds (only one if no row can go through the window):
//   request  Each source rank writes the routes of the round's tokens to its window.
//   presum   After a barrier, each rank sums its indirect rows of a token into that window.
//   gather   After another, the source rank loads one row for each rank of a token, directly or
//            from the window, and adds them in rank order. Where a rank has several direct rows,
//            it first sums and rounds those, as that rank would have.
// Requests run one round ahead, so that a round costs one barrier.
#include "components/tl/cuda/ep/intranode/exchange.cuh"
#include "components/tl/cuda/ep/token_sum.cuh"

namespace stretto::gpu {
namespace {

// How many of the token's ranks are below this slot's. Masked ranks have a row in the window too,
// since ranks may learn of a mask at different barriers.
__device__ std::uint32_t index_among_ranks(const Slot& slot) {
  return index_among(slot.rank, slot.rank != max_ranks);
}

// One block's part of an intranode combine.
class Combine : Exchange<CombinePeerArgs> {
 public:
  __device__ explicit Combine(const CombineParams& params)
      : Exchange(params.exchange, prepare_handshake(params.exchange.dev_comm, params.handshake,
                                                    params.exchange.prefers_direct)),
        params_(params) {}

  __device__ void run() {
    if (!start()) {
      return;
    }
    // Each row is read once, and the sums should stay in the cache. Those of a long call cannot.
    constexpr std::uint32_t most_cached_tokens = 512;
    if (uses_window_ || params_.handshake.args.tokens <= most_cached_tokens) {
      tile_.evict_loads_first();
    }
    if (uses_window_) {
      request(0);
      if (!barrier()) {
        return;
      }
    }
    for (std::uint32_t round = 0; round < rounds_; ++round) {
      if (uses_window_) {
        request(round + 1);
        presum(round);
        if (!barrier()) {
          return;
        }
      }
      for_own_pieces(round, [&](Piece piece) { gather(round, piece); });
    }
    ctx_.arrive_after_loads();
    save_remote_bytes();
    finish();
  }

 private:
  // A warp orders its first sum during the handshake, in case all rows turn out to be direct.
  __device__ bool start() {
    const std::uint32_t token = exchange_.split.piece(first_piece()).row;
    is_ordered_ = token < params_.handshake.args.tokens && !dev_comm_.masks;
    if (is_ordered_) {
      sum_ = order_sum(token);
    }
    ctx_.receive_handshakes(params_.handshake, peer_args_);
    const bool has_begun = begin();
    is_ordered_ = is_ordered_ && !uses_window_;
    return has_begun;
  }

  // `slot` counts across this rank's tokens.
  __device__ SlotRecord record_of(std::uint32_t slot) const {
    const Route route = table_.routes[slot];
    const SlotWeight share = weight_of(params_, slot);
    return {share.is_left_out ? ep::no_expert : route.expert, route.row, share.weight};
  }

  __device__ TokenSum order_sum(std::uint32_t token) const {
    const SlotRecord record = has_slot() ? record_of(token * table_.top_k + lane()) : empty();
    return gpu::order_sum(params_, classify(record, dev_comm_.rank));
  }

  __device__ void request(std::uint32_t round) const {
    SlotRecord* records = window_token(dev_comm_.rank, round, 0).records;
    const std::uint32_t slots = tokens_in(round, dev_comm_.rank) * table_.top_k;
    for (auto i = warp_in_grid() * warp_size + lane(); i < slots;
         i += warps_in_grid() * warp_size) {
      records[i] = record_of(first_token(round) * table_.top_k + i);
    }
  }

  __device__ void presum(std::uint32_t round) {
    for_window_tokens(round, /*may_split=*/true, [&](const WindowToken& token) {
      const Slot& slot = token.slot;
      const bool adds = token.here && slot.owns_row;
      const LaneMask adders = lanes_where(adds);
      const Term term{adds ? expert_row(slot) : nullptr, slot.weight, count_before(adders)};
      std::byte* sum = token.entry.row(from_lane(first_of(adders), index_among_ranks(slot)));
      const std::uint32_t part_bytes =
          (((params_.row_bytes - 1) / sum_granule_bytes >> token.log_parts) + 1) *
          sum_granule_bytes;
      const std::uint32_t first = std::min(token.part * part_bytes, params_.row_bytes);
      const std::uint32_t end = std::min(first + part_bytes, params_.row_bytes);
      if (table_.by_rank) {
        copy_via_tile(lane() == 0 ? sum + first : nullptr,
                      from_lane(first_of(adders), term.row) + first, end - first);
      } else {
        add_rows(params_, tile_, term, {}, /*rounds_after=*/0, sum, first, end);
      }
      if (params_.returns_weights && token.here && token.part == 0) {
        token.entry.items[lane()] = __float_as_uint(row_weight(slot));
      }
    });
  }

  __device__ void gather(std::uint32_t round, Piece piece) {
    const std::uint32_t token = first_token(round) + piece.row;
    if (!std::exchange(is_ordered_, false)) {
      sum_ = order_sum(token);
    }
    const Slot& slot = sum_.slot;
    const BufferedToken sums = window_token(dev_comm_.rank, round, piece.row);
    const std::uint32_t in_window = uses_window_ ? index_among_ranks(slot) : 0;
    Term term;
    if (sum_.has_term) {
      term = {slot.direct ? expert_row(slot) : sums.row(in_window), slot.direct ? slot.weight : 1,
              sum_.position};
    }
    sum_token</*crosses_link=*/true>(params_, tile_, term, sum_, token, piece);
    count_remote_bytes(slot, sum_.has_term, piece.bytes);
    if (params_.returns_weights && piece.offset == 0 && has_slot()) {
      float weight = 0;
      if (slot.live) {
        weight = slot.direct ? row_weight(slot) : __uint_as_float(sums.items[lane()]);
      }
      link_delay::after_read();
      params_.out_weights[token * table_.top_k + lane()] = weight;
    }
  }

  __device__ const std::byte* expert_row(const Slot& slot) const {
    return gpu::expert_row(params_, peer_args_[slot.rank], slot);
  }

  __device__ float row_weight(const Slot& slot) const {
    return gpu::row_weight(table_, peer_args_[slot.rank], slot);
  }

  const CombineParams& params_;
  TokenSum sum_{};
  bool is_ordered_ = false;  // `sum_` is that of the warp's next piece.
};

__global__ __launch_bounds__(copy_threads,
                             1) void combine(const __grid_constant__ CombineParams params) {
  Combine(params).run();
}

}  // namespace

Kernel<CombineParams> combine_kernel() { return {reinterpret_cast<const void*>(combine)}; }

}  // namespace stretto::gpu
