#pragma once

#include <stretto/ep.h>

#include "components/tl/cuda/ep/route_table.h"
#include "ep/routing.h"

namespace stretto::gpu {

inline constexpr std::uint32_t plan_warps = 32;
inline constexpr std::uint32_t plan_threads = plan_warps * warp_size;

// The layout of a plan's array of counters: slots for each expert, tokens for each rank, and then
// three more.
struct CounterLayout {
  STRETTO_HOST_DEVICE std::uint32_t of_rank(Rank rank) const { return experts + rank; }
  STRETTO_HOST_DEVICE std::uint32_t illegal_slots() const { return experts + ranks; }
  STRETTO_HOST_DEVICE std::uint32_t routed_tokens() const { return experts + ranks + 1; }
  STRETTO_HOST_DEVICE std::uint32_t overflow() const { return experts + ranks + 2; }
  STRETTO_HOST_DEVICE std::uint32_t size() const { return experts + ranks + 3; }

  std::uint32_t experts;
  Rank ranks;
};

// The results of a plan or a count, in pinned host memory.
struct PlanReport {
  std::uint64_t rows;
  std::uint64_t dropped_rows;
  std::uint32_t illegal_slots;
  // A rank plus one, or zero. All ranks find the same.
  std::uint32_t bad_index_on;
  std::uint32_t overflow_on;
  std::int32_t rows_per_expert[max_experts];
};

// topk_idx, partitioned among warps. Each reads its part with a lane for each slot.
struct PartitionedRouting : stretto_ep_routing_t {
  PartitionedRouting(const stretto_ep_routing_t& routing, Rank ranks, std::uint32_t warps)
      : stretto_ep_routing_t(routing),
        placement(num_experts, ranks),
        index{num_experts, ranks},
        experts_per_rank(placement.per_rank),
        lanes_per_token(top_k),
        tokens_per_step(warp_size / top_k),
        tokens_per_warp(round_up(divide_up(num_tokens, warps), tokens_per_step)) {}

  ep::ExpertPlacement placement;
  CounterLayout index;
  Divisor experts_per_rank;
  Divisor lanes_per_token;
  std::uint32_t tokens_per_step;
  std::uint32_t tokens_per_warp;
};

// The count kernel's parameters.
struct CountParams {
  PartitionedRouting routing;
  stretto_ep_send_counts_t send_counts;
  PlanReport* report;  // Optional.
};

// What a rank's peers need in order to lay out its rows.
struct PlanPeerArgs {
  static constexpr std::uint32_t pointers = 0;

  std::uint64_t capacity;
};

// The plan kernel's parameters.
struct PlanParams {
  DeviceCommunicator dev_comm;
  Handshake<PlanPeerArgs> handshake;
  RouteTable table;
  PartitionedRouting routing;
  stretto_ep_plan_args_t plan;
  PlanReport* report;
  std::uint32_t sorting_warps;  // In each block. Many experts leave room for few.
  std::uint32_t copy_warps_in_grid;
  Divisor packets_per_peer;
};

// A rank is sent the counts of its own experts, or of all experts if rows are arranged by expert.
// The counts of all ranks and of illegal slots follow. A packet holds two.
constexpr std::uint32_t experts_sent(CounterLayout index, std::uint32_t experts_per_rank,
                                     bool by_rank) {
  return by_rank ? experts_per_rank : index.experts;
}

constexpr std::uint32_t counts_sent(CounterLayout index, std::uint32_t experts_per_rank,
                                    bool by_rank) {
  return experts_sent(index, experts_per_rank, by_rank) + index.ranks + 1;
}

// A plan sorts slots into buckets, which are the ranks or the experts. Its dynamic shared memory
// holds three counter arrays, a row limit for each bucket, and a counter for each bucket and
// sorting warp.
constexpr std::uint32_t plan_shared_bytes(std::uint32_t counters, std::uint32_t buckets,
                                          std::uint32_t sorting_warps) {
  return sizeof(std::uint32_t) * (3 * counters + (1 + sorting_warps) * buckets);
}

// As many warps sort as have room for their counters, beside each rank's arguments.
inline std::uint32_t sorting_warps(CounterLayout index, bool by_rank, bool spans_nodes,
                                   std::uint32_t shared_bytes) {
  const std::uint32_t room = shared_bytes - max_ranks * sizeof(PeerInfo) -
                             (spans_nodes ? max_team_ranks : max_ranks) * sizeof(PlanPeerArgs);
  std::uint32_t warps = plan_warps;
  while (plan_shared_bytes(index.size(), by_rank ? index.ranks : index.experts, warps) > room) {
    --warps;
  }
  return warps;
}

Kernel<CountParams> count_kernel();
Kernel<PlanParams> plan_kernel(bool by_rank, bool one_block);

}  // namespace stretto::gpu
