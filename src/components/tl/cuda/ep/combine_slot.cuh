// What each path of a combine needs to know of a slot: its weight, and its row.
#pragma once

#include "components/tl/cuda/ep/combine_params.h"
#include "components/tl/cuda/ep/slot.cuh"
#include "ep/changed_slots.h"

namespace stretto::gpu {

// What one of this rank's planned slots adds to its token.
struct SlotWeight {
  float weight = 1;
  bool is_left_out = false;
};

__device__ __noinline__ inline SlotWeight weight_of_changed(const CombineParams& params,
                                                            std::uint32_t slot) {
  const std::uint32_t top_k = params.exchange.table.top_k;
  const std::uint32_t first = slot - slot % top_k;
  const std::uint32_t now = ep::current_slot(
      slot - first, top_k, [&](std::uint32_t i) { return params.planned[first + i].expert; },
      [&](std::uint32_t i) { return ep::index_at(params.current, first + i); });
  return now == ep::no_slot ? SlotWeight{0, true}
                            : SlotWeight{params.exchange.topk_weights[first + now]};
}

// `slot` counts across this rank's tokens.
__device__ inline SlotWeight weight_of(const CombineParams& params, std::uint32_t slot) {
  if (params.exchange.topk_weights == nullptr) {
    return {};
  }
  const float weight = params.exchange.topk_weights[slot];
  if (params.current.topk_idx != nullptr &&
      ep::index_at(params.current, slot) != params.planned[slot].expert) [[unlikely]] {
    return weight_of_changed(params, slot);
  }
  return {weight};
}

// `args` are those of the rank of the slot's expert.
__device__ inline const std::byte* expert_row(const CombineParams& params,
                                              const CombinePeerArgs& args, const Slot& slot) {
  return args.rows + std::uint64_t{slot.row} * params.row_bytes;
}

// The slot's entry of the `row_weights` of that rank.
__device__ inline float row_weight(const RouteTable& table, const CombinePeerArgs& args,
                                   const Slot& slot) {
  const std::uint64_t row = slot.row;
  return args.weights[table.by_rank ? row * table.top_k + lane() : row];
}

}  // namespace stretto::gpu
