// How a token's source rank sums its rows: the biases, and then each rank's rows in rank order.
#pragma once

#include "components/tl/cuda/ep/combine_slot.cuh"
#include "components/tl/cuda/ep/row_sum.cuh"

namespace stretto::gpu {

// The order of a token's terms: by rank, and within a rank's group by slot.
struct TermOrder {
  std::uint32_t position;    // Of this lane's term.
  std::uint32_t group_ends;  // A bit for the position of each rank's last term.
  bool has_groups;           // Some rank has several terms.
};

__device__ inline TermOrder order_by_rank(Rank rank, bool has_term) {
  // The lanes of lower ranks, found a bit at a time from the top.
  LaneMask group = lanes_where(has_term);
  LaneMask lower = 0;
#pragma unroll
  for (Rank bit = max_ranks / 2; bit != 0; bit /= 2) {
    const LaneMask with_bit = lanes_where((rank & bit) != 0);
    lower |= (rank & bit) != 0 ? group & ~with_bit : 0;
    group &= (rank & bit) != 0 ? with_bit : ~with_bit;
  }
  const std::uint32_t position = __popc(lower) + count_before(group);
  const bool ends_group = has_term && group >> lane() == 1;
  return {position, __reduce_or_sync(all_lanes, ends_group ? 1U << position : 0),
          lanes_where(has_term && !ends_group) != 0};
}

// This lane's part in the sum of a token.
struct TokenSum {
  Slot slot;
  bool has_term;
  std::uint32_t position;
  std::uint64_t rounds_after;
};

__device__ inline TokenSum order_sum(const CombineParams& params, const Slot& slot) {
  const bool has_term = slot.direct ? slot.owns_row : slot.leads;
  const TermOrder order = order_by_rank(slot.rank, has_term);
  // A rank's only row needs no rounding unless it is weighted.
  const bool rounds = params.exchange.topk_weights != nullptr || order.has_groups;
  const std::uint64_t ends = ((order.group_ends + std::uint64_t{1}) << params.bias_count) - 1;
  return {slot, has_term, params.bias_count + order.position, rounds ? ends : 0};
}

// Writes one piece of the token's row of `out`.
template <bool crosses_link = false>
__device__ __forceinline__ void sum_token(const CombineParams& params, Tile& tile, const Term& term,
                                          const TokenSum& sum, std::uint64_t token, Piece piece) {
  const std::uint64_t token_offset = token * params.row_bytes;
  Term bias;
  if (lane() < params.bias_count) {
    bias = {params.biases[lane()] + token_offset, 1, lane()};
  }
  add_rows<crosses_link>(params, tile, term, bias, sum.rounds_after, params.out + token_offset,
                         piece.offset, piece.offset + piece.bytes);
}

}  // namespace stretto::gpu
