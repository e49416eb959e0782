// Reads topk_idx with a lane for each slot, as many tokens at a time as fit a warp, and counts it.
#pragma once

#include <optional>
#include <utility>

#include "components/tl/cuda/device/warp.cuh"
#include "components/tl/cuda/ep/plan_params.h"

namespace stretto::gpu {

// One entry of topk_idx, decoded by one lane.
struct TopkEntry {
  std::uint32_t token;
  std::uint32_t column;
  std::uint32_t expert;
  Rank rank;
  std::uint32_t leader;  // The lane of the token's first slot on that rank.
  bool present;          // This lane has a slot.
  bool live;
  bool illegal;
  bool leads;
  bool first_live;  // In its token.
};

// Reads and counts one warp's part of topk_idx. Parts are in the order of `part`, and the array
// starts at `first_slot`. Without that, the part is one step and the caller sets its indices.
class TopkReader {
 public:
  __device__ TopkReader(const PartitionedRouting& routing, std::uint32_t part,
                        std::optional<std::uint64_t> first_slot = 0)
      : routing_(routing),
        first_slot_(first_slot),
        line_(lane() / routing.lanes_per_token),
        column_(lane() % routing.lanes_per_token),
        first_(part * routing.tokens_per_warp),
        end_(std::min<std::uint32_t>(first_ + routing.tokens_per_warp, routing.num_tokens)),
        first_index_(read(first_)) {}

  // This lane's slot in the first step.
  __device__ bool has_first_slot() const { return has_slot(first_); }
  __device__ std::uint32_t first_token() const { return first_ + line_; }
  __device__ std::uint32_t column() const { return column_; }
  __device__ void set_first_index(std::int64_t index) { first_index_ = index; }

  // The whole warp visits, whether or not a lane has a slot.
  template <class Visit>
  __device__ void for_each_entry(Visit visit) const {
    const ep::ExpertPlacement& placement = routing_.placement;
    const LaneMask earlier_in_token = ((1U << column_) - 1) << (lane() - column_);
    std::int64_t next_index = first_index_;
#pragma unroll 1
    for (std::uint32_t first = first_; first < end_; first += routing_.tokens_per_step) {
      const std::int64_t index = std::exchange(next_index, read(first + routing_.tokens_per_step));
      const bool live = placement.names_expert(index);
      const auto expert = static_cast<std::uint32_t>(index);
      const Rank rank = live ? expert / routing_.experts_per_rank : max_team_ranks;
      const std::uint32_t leader = first_of(lanes_sharing(line_ * (max_team_ranks + 1) + rank));
      const bool none_earlier = (lanes_where(live) & earlier_in_token) == 0;
      visit(TopkEntry{first + line_, column_, expert, rank, leader, has_slot(first), live,
                      !placement.is_legal(index), live && leader == lane(), live && none_earlier});
    }
  }

  // Adds an entry to counters in shared memory, and to the optional [T, R] matrix.
  __device__ void count(const TopkEntry& entry, std::uint32_t* counters,
                        std::uint8_t* token_in_rank) const {
    const CounterLayout& index = routing_.index;
    if (entry.live) {
      atomicAdd(&counters[entry.expert], 1);
    }
    if (entry.leads) {
      atomicAdd(&counters[index.of_rank(entry.rank)], 1);
    }
    if (entry.first_live || entry.illegal) {
      atomicAdd(&counters[entry.illegal ? index.illegal_slots() : index.routed_tokens()], 1);
    }
    if (token_in_rank != nullptr) {
      mark(entry, token_in_rank + std::uint64_t{entry.token} * index.ranks);
    }
  }

 private:
  __device__ bool has_slot(std::uint32_t first) const {
    return line_ < routing_.tokens_per_step && first + line_ < end_;
  }

  __device__ std::int64_t read(std::uint32_t first) const {
    return first_slot_ && has_slot(first)
               ? ep::index_at(routing_, *first_slot_ + ((first + line_) * routing_.top_k + column_))
               : ep::no_expert;
  }

  __device__ void mark(const TopkEntry& entry, std::uint8_t* in_rank) const {
#pragma unroll 1
    for (Rank rank = column_; entry.present && rank < routing_.index.ranks;
         rank += routing_.top_k) {
      in_rank[rank] = 0;
    }
    __syncwarp();
    if (entry.leads) {
      in_rank[entry.rank] = 1;
    }
  }

  const PartitionedRouting& routing_;
  std::optional<std::uint64_t> first_slot_;
  std::uint32_t line_;  // This lane's token within a step.
  std::uint32_t column_;
  std::uint32_t first_;
  std::uint32_t end_;
  std::int64_t first_index_;  // Reads run a step ahead, and a short part needs only this one.
};

template <class T>
__device__ void zero_by_block(T* values, std::uint32_t count) {
#pragma unroll 1
  for (std::uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
    values[i] = 0;
  }
}

// `tokens_per_node` is right for one node. For several, the node layout kernel writes it.
__device__ inline void write_send_counts(const stretto_ep_send_counts_t& counts,
                                         CounterLayout index, const std::uint32_t* counters) {
  const auto write = [&](std::int32_t* to, std::uint32_t first, std::uint32_t count) {
#pragma unroll 1
    for (std::uint32_t i = threadIdx.x; to != nullptr && i < count; i += blockDim.x) {
      to[i] = counters[first + i];
    }
  };
  write(counts.tokens_per_expert, 0, index.experts);
  write(counts.tokens_per_rank, index.of_rank(0), index.ranks);
  write(counts.tokens_per_node, index.routed_tokens(), 1);
}

}  // namespace stretto::gpu
