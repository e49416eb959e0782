// Where experts live, and where their rows go in a receive buffer. Kernels use this too.
#pragma once

#include <stretto/ep.h>

#include <cstdint>

#include "ep/host_device.h"

namespace stretto::ep {

inline constexpr std::int32_t no_expert = -1;

// The C layer enforces these limits, so slot and expert numbers fit 32 bits. Byte offsets do not.
inline constexpr std::uint32_t max_top_k = 32;
inline constexpr std::uint32_t max_experts = 1 << 16;
inline constexpr std::uint32_t max_alignment = 1 << 14;
inline constexpr std::uint64_t max_rows = INT32_MAX;  // Bounds T * K and a capacity.

// One entry of topk_idx, counted across rows. It has not been checked.
STRETTO_HOST_DEVICE inline std::int64_t index_at(const stretto_ep_routing_t& routing,
                                                 std::uint64_t slot) {
  return routing.index_type == UCC_DT_INT64
             ? static_cast<const std::int64_t*>(routing.topk_idx)[slot]
             : static_cast<const std::int32_t*>(routing.topk_idx)[slot];
}

// The plan's routing, with the topk_idx that a combine may bring.
inline stretto_ep_routing_t current_routing(const stretto_ep_plan_args_t& plan,
                                            const stretto_ep_combine_args_t& args) {
  stretto_ep_routing_t routing = plan.routing;
  routing.topk_idx = args.topk_idx;
  return routing;
}

// The division of the experts among the ranks.
struct ExpertPlacement {
  STRETTO_HOST_DEVICE ExpertPlacement(std::uint32_t experts, std::uint32_t ranks)
      : experts(experts), per_rank(experts / ranks) {}

  STRETTO_HOST_DEVICE bool names_expert(std::int64_t index) const {
    return index >= 0 && index < experts;
  }
  STRETTO_HOST_DEVICE bool is_legal(std::int64_t index) const {
    return index == no_expert || names_expert(index);
  }
  STRETTO_HOST_DEVICE std::uint32_t rank_of(std::uint32_t expert) const {
    return expert / per_rank;
  }
  STRETTO_HOST_DEVICE std::uint32_t local(std::uint32_t expert) const { return expert % per_rank; }

  std::uint32_t experts;
  std::uint32_t per_rank;
};

// The rows of one local expert. Rows from `limit` on, padding or not, must not be touched.
struct RowGroup {
  std::uint64_t first;
  std::uint64_t end;         // The end of the rows that hold tokens.
  std::uint64_t padded_end;  // The end of the zero rows that follow them.
  std::uint64_t limit;
  std::uint64_t next;     // The next group's first row, or N after the last group.
  std::uint64_t dropped;  // This group's share of stretto_ep_handle_info_t::dropped_rows.
};

// The layout of one rank's receive buffer: its grouping, padding and capacity.
struct RecvLayout {
  // The first row that the buffers do not hold.
  STRETTO_HOST_DEVICE std::uint64_t limit() const { return capacity == 0 ? UINT64_MAX : capacity; }

  STRETTO_HOST_DEVICE std::uint64_t padded(std::uint64_t rows) const {
    return (rows + alignment - 1) / alignment * alignment;
  }

  // In the by-expert layouts: the group of `rows` rows that starts at `first`.
  STRETTO_HOST_DEVICE RowGroup group(std::uint64_t first, std::uint64_t rows) const {
    const std::uint64_t end = first + rows;
    const std::uint64_t padded_end = first + padded(rows);
    if (layout == STRETTO_EP_LAYOUT_SLABS) {
      const std::uint64_t next = first + capacity / local_experts;
      return {first, end, padded_end, next, next, excess(end, next)};
    }
    const std::uint64_t dropped = excess(padded_end, limit()) - excess(first, limit());
    return {first, end, padded_end, limit(), padded_end, dropped};
  }

  STRETTO_HOST_DEVICE static std::uint64_t excess(std::uint64_t rows, std::uint64_t limit) {
    return rows > limit ? rows - limit : 0;
  }

  stretto_ep_layout_t layout;
  std::uint32_t local_experts;
  std::uint32_t alignment;
  std::uint64_t capacity;
};

STRETTO_HOST_DEVICE inline RecvLayout recv_layout_of(const stretto_ep_plan_args_t& plan,
                                                     std::uint32_t ranks) {
  return {plan.layout, plan.routing.num_experts / ranks, plan.expert_alignment, plan.capacity};
}

}  // namespace stretto::ep
