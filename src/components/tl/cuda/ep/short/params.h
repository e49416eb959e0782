// The kernel parameters of short expert calls, whose rows travel in packets.
#pragma once

#include "components/tl/cuda/ep/combine_params.h"
#include "components/tl/cuda/ep/dispatch_params.h"
#include "components/tl/cuda/ep/plan_params.h"

namespace stretto::gpu {

inline constexpr std::uint32_t word_bytes = sizeof(Packet::payload);
inline constexpr std::uint32_t words_per_granule = sum_granule_bytes / word_bytes;

// A warp has this many packets in flight.
inline constexpr std::uint32_t batch_words = 8 * warp_size;
inline constexpr std::uint32_t batch_bytes = batch_words * word_bytes;

// A warp of a dispatch sends this much of a row of x at a time.
inline constexpr std::uint32_t sent_piece_bytes = cast_granule_bytes;

// The smallest tile holds a granule of this many rows and of two biases.
inline constexpr std::uint32_t max_short_top_k = 8;

// The parameters of a short plan. The routing of `plan` stands for all ranks' slots.
struct ShortPlanParams {
  PlanParams plan;
  stretto_ep_routing_t own_routing;
  Divisor max_tokens;
};

// The parameters of a short dispatch or combine.
template <class CallParams>
struct ShortParams {
  CallParams call;
  TeamRouteTable team_table;
  Divisor ranks;
  Divisor pieces_per_row;             // Of any rank's token, in batches.
  Divisor own_pieces_per_row;         // Of this rank's.
  std::uint32_t row_words;            // Of a token's packets. Its items follow.
  std::uint32_t token_words;          // With the items.
  std::uint32_t row_blocks;           // These blocks move rows,
  std::uint32_t first_filling_block;  // and those from this one on fill unused ones.
  std::uint32_t byte_counters;        // In RouteTable::remote_bytes.
};

Kernel<ShortPlanParams> short_plan_kernel(bool by_rank);
Kernel<ShortParams<DispatchParams>> short_dispatch_kernel();
Kernel<ShortParams<CombineParams>> short_combine_kernel();

}  // namespace stretto::gpu
