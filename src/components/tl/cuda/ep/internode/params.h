// The parameters of the internode kernels, and the format of their chunks.
#pragma once

#include <stretto/channels.h>

#include "components/tl/cuda/ep/combine_params.h"
#include "components/tl/cuda/ep/dispatch_params.h"
#include "components/tl/cuda/ep/internode/relay_map.h"
#include "components/tl/cuda/ep/plan_params.h"

namespace stretto::gpu {

// Each queue has several rings of chunks. A call holds one ring from its send phase to its receive
// phase, so two calls may be pending while a third runs. For each ring, one signal counts the
// chunks and another the replies.
inline constexpr std::uint32_t rings_per_queue = 3;
inline constexpr std::uint32_t ring_depth = 8;
inline constexpr std::uint32_t chunks_per_queue = rings_per_queue * ring_depth;
inline constexpr std::uint32_t signals_per_peer = 2 * rings_per_queue;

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
  std::uint32_t max_tokens;                   // Over all ranks.
  std::uint32_t ring;                         // Held by the pending call.
  std::uint32_t token_rank_pairs[max_ranks];  // For each send queue.
};

// What a kernel needs to use the send and receive queues.
struct QueueParams {
  stretto_channels_device_t channels;
  RelayMap relay_map;
  std::byte* queue_memory;
  RingUsage* ring_usage;
  InternodeState* state;
  std::uint32_t chunk_bytes;
  std::uint32_t signature;
};

// The start of every chunk.
struct alignas(16) ChunkHeader {
  std::uint32_t signature;
  std::uint32_t tokens;    // In this chunk. For a plan, all tokens of the sender.
  std::uint64_t capacity;  // Only for a plan.
};

// The layout of a chunk: the header, the tokens' records, their 4-byte items, and their rows. It
// has no gaps, so that one put sends it.
struct ChunkFormat {
  static constexpr std::uint32_t max_overhead = sizeof(ChunkHeader) + vector_bytes + line_bytes;

  constexpr std::uint32_t items_offset(std::uint32_t tokens) const {
    return round_up(sizeof(ChunkHeader) + tokens * top_k * sizeof(SlotRecord), vector_bytes);
  }
  constexpr std::uint32_t rows_offset(std::uint32_t tokens) const {
    return round_up(items_offset(tokens) + tokens * items * sizeof(std::uint32_t), line_bytes);
  }
  constexpr std::uint32_t bytes(std::uint32_t tokens) const {
    return rows_offset(tokens) + tokens * row_stride;
  }

  std::uint32_t top_k;
  std::uint32_t items;  // Of each token.
  std::uint32_t row_stride;
};

// The parameters that internode dispatch and combine share.
struct InternodeExchangeParams {
  QueueParams queues;
  const Route* routes;                 // With experts numbered across the whole team.
  const std::uint32_t* token_offsets;  // [send queues, T + 1]: earlier tokens on that queue.
  ChunkFormat format;
  std::uint32_t tokens;
  std::uint32_t tokens_per_round;
  std::uint32_t payload_bytes;
  std::uint32_t window_share_bytes;  // A receive queue's share of half a window.
  std::uint32_t rows_in_window;      // For each token.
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
};

// A plan's chunk holds a header and the sender's counters.
STRETTO_HOST_DEVICE inline std::uint32_t counts_chunk_bytes(CounterLayout index) {
  return round_up(sizeof(ChunkHeader) + index.size() * sizeof(std::uint32_t), vector_bytes);
}

inline constexpr std::uint32_t node_layout_threads = 1024;

// The parameters of the kernel that groups this rank's tokens by node.
struct NodeLayoutParams {
  RelayMap relay_map;
  stretto_ep_routing_t routing;
  Divisor experts_per_rank;
  std::int32_t* tokens_per_node;  // Optional.
  // The rest is null for a count.
  const Route* routes;
  Route* intranode_routes;
  std::uint32_t* token_offsets;
  InternodeState* state;
};

Kernel<NodeLayoutParams> node_layout_kernel();
Kernel<InternodePlanParams> internode_plan_kernel(bool by_rank);
Kernel<InternodeParams<DispatchParams>> internode_dispatch_kernel();
Kernel<InternodeParams<CombineParams>> internode_combine_kernel();

}  // namespace stretto::gpu
