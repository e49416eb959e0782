// The parameters of the internode kernels.
#pragma once

#include <stretto/channels.h>

#include "components/tl/cuda/ep/combine_params.h"
#include "components/tl/cuda/ep/dispatch_params.h"
#include "components/tl/cuda/ep/internode/chunks.h"
#include "components/tl/cuda/ep/plan_params.h"

namespace stretto::gpu {

// For each ring, one signal counts the chunks and another the replies. The trial has a pair too.
inline constexpr std::uint32_t heartbeat_signal = 2 * (rings_per_queue + 1);
inline constexpr std::uint32_t signals_per_peer = heartbeat_signal + 1;

inline constexpr std::uint32_t absent_words = max_team_ranks / warp_size;

// Which rings are held, and how many rounds each has carried. It is equal on all ranks between
// calls, and lives on the device so that graphs can replay.
struct RingUsage {
  std::uint64_t rounds[rings_per_queue];
  std::uint32_t busy[rings_per_queue];
};

// The state that a handle's kernels pass to each other and to the host.
struct InternodeState {
  std::uint64_t remote_bytes;  // Of the latest call, to or from other nodes.
  std::uint64_t network_bytes;
  std::uint32_t max_tokens;                // Over all ranks.
  std::uint32_t max_pairs[round_lengths];  // Over all ranks, nodes and rounds.
  std::uint32_t absent[absent_words];      // With masking, a bit for each rank outside the plan.
  std::uint32_t ring;                      // Held by the pending call.
};

// How much a rank's earlier tokens have put on one send queue.
struct alignas(8) QueueOffset {
  std::uint32_t tokens;
  std::uint32_t pairs;  // Of a token and a rank.
};

// What a kernel needs to use the send and receive queues.
struct QueueParams {
  stretto_channels_device_t channels;
  RelayMap relay_map;
  std::byte* queue_memory;
  RingUsage* ring_usage;
  std::uint8_t* open_rings;  // In pinned memory. The proxy stays awake while one is set.
  // Null without masking. For each peer zero, or one more than the barrier where its mask begins.
  std::uint64_t* masked_from;
  InternodeState* state;
  std::uint32_t chunk_bytes;
  std::uint32_t signature;
};

// The parameters that internode dispatch and combine share.
struct InternodeExchangeParams {
  QueueParams queues;
  const Route* routes;         // With experts numbered across the whole team.
  const QueueOffset* offsets;  // [send queues, T + 1]
  ChunkFormat format;
  RoundLimits limits;
  std::uint32_t tokens;
  std::uint32_t payload_bytes;
  bool recv_phase;
};

// The parameters of an internode kernel, with those of the intranode kernel of the same call.
template <class IntranodeParams>
struct InternodeParams {
  IntranodeParams intranode;
  InternodeExchangeParams internode;
};

// The internode plan kernel's parameters.
struct InternodePlanParams {
  PlanParams plan;
  QueueParams queues;
  const std::uint32_t* max_pairs;  // [send queues, round_lengths]
};

// A plan's chunk holds a header, the sender's counters, and its most pairs for each round length.
STRETTO_HOST_DEVICE inline std::uint32_t counts_chunk_bytes(CounterLayout index) {
  return round_up(sizeof(ChunkHeader) + (index.size() + round_lengths) * sizeof(std::uint32_t),
                  vector_bytes);
}

// The parameters of the kernel that groups this rank's tokens by node.
struct NodeLayoutParams {
  static constexpr std::uint32_t max_threads = 1024;

  constexpr std::uint32_t threads() const {
    return std::clamp<std::uint64_t>(round_up(routing.num_tokens, warp_size), warp_size,
                                     max_threads);
  }

  // Turns the parameters of the launch before a plan into those of the one after it.
  NodeLayoutParams after_plan(const Route* all, Route* intranode) const {
    return {relay_map, routing, experts_per_rank, nullptr, offsets, nullptr, all, intranode};
  }

  RelayMap relay_map;
  stretto_ep_routing_t routing;
  Divisor experts_per_rank;
  std::int32_t* tokens_per_node;  // Optional.
  // The rest is null for a count.
  QueueOffset* offsets;
  std::uint32_t* max_pairs;  // Only before the plan.
  const Route* routes;       // These two only after it.
  Route* intranode_routes;
};

// What the trial kernel found, as one word.
struct alignas(4) TrialOutcome {
  enum class Fault : std::uint16_t { none, no_signal, wrong_data };

  Fault fault;
  std::uint16_t peer;
};

// The parameters of the kernel that tries every queue. It is one block of `copy_threads`.
struct TrialParams {
  QueueParams queues;
  TrialOutcome* outcome;  // It starts as none.
  std::uint64_t team_key;
  std::uint64_t timeout_ns;
};

Kernel<TrialParams> trial_kernel();
Kernel<NodeLayoutParams> node_layout_kernel();
Kernel<InternodePlanParams> internode_plan_kernel(bool by_rank);
Kernel<InternodeParams<DispatchParams>> internode_dispatch_kernel();
Kernel<InternodeParams<CombineParams>> internode_combine_kernel();

}  // namespace stretto::gpu
