// Reads topk_idx with a lane for each slot, as many tokens at a time as fit a warp, and counts it.
#pragma once

#include "components/tl/cuda/kernels/plan.h"
#include "components/tl/cuda/kernels/warp.cuh"
#include "ep/routing.h"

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
  __device__ TokenShare(const stretto_ep_routing_t& routing, Rank ranks, std::uint32_t part,
                        std::uint32_t parts)
      : routing_(routing), ranks_(ranks) {
    const auto tokens = static_cast<std::uint32_t>(routing.num_tokens);
    const std::uint32_t each = pieces_in(tokens, parts);
    first_ = std::min(part * each, tokens);
    end_ = std::min(first_ + each, tokens);
  }

  // The whole warp visits, whether or not a lane has a slot.
  template <class Visit>
  __device__ void for_each_choice(Visit visit) const {
    const ep::Placement placement(routing_.num_experts, ranks_);
    const std::uint32_t top_k = routing_.top_k;
    const std::uint32_t step = warp_size / top_k;
    const std::uint32_t line = lane() / top_k;
    const std::uint32_t column = lane() % top_k;
    const LaneMask earlier_in_token = ((1U << column) - 1) << (lane() - column);
    for (std::uint32_t first = first_; first < end_; first += step) {
      const std::uint32_t token = first + line;
      const bool present = line < step && token < end_;
      const std::int64_t index = present ? ep::index_at(routing_, token * top_k + column) : -1;
      const bool live = placement.names_expert(index);
      const auto expert = static_cast<std::uint32_t>(index);
      const Rank rank = live ? placement.rank_of(expert) : most_ranks;
      const std::uint32_t leader = first_of(lanes_sharing(line * (most_ranks + 1) + rank));
      const bool none_earlier = (lanes_where(live) & earlier_in_token) == 0;
      visit(Choice{token, column, expert, rank, leader, present, live, !placement.is_legal(index),
                   live && leader == lane(), live && none_earlier});
    }
  }

  // Adds a choice to a tally in shared memory, and to the optional [T, R] matrix.
  __device__ void count(const Choice& choice, std::uint32_t* tally,
                        std::uint8_t* token_in_rank) const {
    const TallyIndex index{routing_.num_experts, ranks_};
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
      mark(choice, token_in_rank + std::uint64_t{choice.token} * ranks_);
    }
  }

 private:
  __device__ void mark(const Choice& choice, std::uint8_t* in_rank) const {
    for (Rank rank = choice.column; choice.present && rank < ranks_; rank += routing_.top_k) {
      in_rank[rank] = 0;
    }
    __syncwarp();
    if (choice.leads) {
      in_rank[choice.rank] = 1;
    }
  }

  const stretto_ep_routing_t& routing_;
  Rank ranks_;
  std::uint32_t first_;
  std::uint32_t end_;
};

template <class T>
__device__ void zero_by_block(T* values, std::uint32_t count) {
#pragma unroll 1
  for (std::uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
    values[i] = 0;
  }
}

// All ranks of a team that tl/cuda serves are on one node.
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
