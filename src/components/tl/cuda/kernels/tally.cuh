// Reads topk_idx with a lane for each slot, as many tokens at a time as fit a warp, and counts it.
#pragma once

#include <utility>

#include "components/tl/cuda/kernels/plan.h"
#include "components/tl/cuda/kernels/warp.cuh"

namespace stretto::gpu {

struct Choice {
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

// One warp's share of the tokens. Shares are in the order of `part`.
class TokenShare {
 public:
  __device__ TokenShare(const SharedRouting& routing, std::uint32_t part)
      : routing_(routing),
        line_(lane() / routing.lanes_per_token),
        column_(lane() % routing.lanes_per_token),
        first_(part * routing.tokens_per_warp),
        end_(std::min<std::uint32_t>(first_ + routing.tokens_per_warp, routing.num_tokens)),
        first_index_(read(first_)) {}

  // The whole warp visits, whether or not a lane has a slot.
  template <class Visit>
  __device__ void for_each_choice(Visit visit) const {
    const ep::Placement& placement = routing_.placement;
    const LaneMask earlier_in_token = ((1U << column_) - 1) << (lane() - column_);
    std::int64_t next_index = first_index_;
#pragma unroll 1
    for (std::uint32_t first = first_; first < end_; first += routing_.tokens_per_step) {
      const std::int64_t index = std::exchange(next_index, read(first + routing_.tokens_per_step));
      const bool live = placement.names_expert(index);
      const auto expert = static_cast<std::uint32_t>(index);
      const Rank rank = live ? expert / routing_.experts_per_rank : most_ranks;
      const std::uint32_t leader = first_of(lanes_sharing(line_ * (most_ranks + 1) + rank));
      const bool none_earlier = (lanes_where(live) & earlier_in_token) == 0;
      visit(Choice{first + line_, column_, expert, rank, leader, has_slot(first), live,
                   !placement.is_legal(index), live && leader == lane(), live && none_earlier});
    }
  }

  // Adds a choice to a tally in shared memory, and to the optional [T, R] matrix.
  __device__ void count(const Choice& choice, std::uint32_t* tally,
                        std::uint8_t* token_in_rank) const {
    const TallyIndex& index = routing_.index;
    if (choice.live) {
      atomicAdd(&tally[choice.expert], 1);
    }
    if (choice.leads) {
      atomicAdd(&tally[index.of_rank(choice.rank)], 1);
    }
    if (choice.first_live || choice.illegal) {
      atomicAdd(&tally[choice.illegal ? index.illegal_slots() : index.routed_tokens()], 1);
    }
    if (token_in_rank != nullptr) {
      mark(choice, token_in_rank + std::uint64_t{choice.token} * index.ranks);
    }
  }

 private:
  __device__ bool has_slot(std::uint32_t first) const {
    return line_ < routing_.tokens_per_step && first + line_ < end_;
  }

  __device__ std::int64_t read(std::uint32_t first) const {
    return has_slot(first) ? ep::index_at(routing_, (first + line_) * routing_.top_k + column_)
                           : ep::no_expert;
  }

  __device__ void mark(const Choice& choice, std::uint8_t* in_rank) const {
#pragma unroll 1
    for (Rank rank = column_; choice.present && rank < routing_.index.ranks;
         rank += routing_.top_k) {
      in_rank[rank] = 0;
    }
    __syncwarp();
    if (choice.leads) {
      in_rank[choice.rank] = 1;
    }
  }

  const SharedRouting& routing_;
  std::uint32_t line_;  // This lane's token within a step.
  std::uint32_t column_;
  std::uint32_t first_;
  std::uint32_t end_;
  std::int64_t first_index_;  // Reads run a step ahead, and a short share needs no other.
};

template <class T>
__device__ void zero_by_block(T* values, std::uint32_t count) {
#pragma unroll 1
  for (std::uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
    values[i] = 0;
  }
}

// For a team on one node. On several, a survey counts the tokens of each.
__device__ inline void write_send_counts(const stretto_ep_send_counts_t& counts, TallyIndex index,
                                         const std::uint32_t* tally) {
  const auto write = [&](std::int32_t* to, std::uint32_t first, std::uint32_t count) {
#pragma unroll 1
    for (std::uint32_t i = threadIdx.x; to != nullptr && i < count; i += blockDim.x) {
      to[i] = tally[first + i];
    }
  };
  write(counts.tokens_per_expert, 0, index.experts);
  write(counts.tokens_per_rank, index.of_rank(0), index.ranks);
  write(counts.tokens_per_node, index.routed_tokens(), 1);
}

}  // namespace stretto::gpu
