// The chunks in which tokens cross between nodes: their number, their size and their format.
#pragma once

#include <algorithm>

#include "components/tl/cuda/ep/internode/relay_map.h"
#include "components/tl/cuda/ep/route_table.h"

namespace stretto::gpu {

// Each queue has several rings of chunks. A call holds one ring from its send phase to its receive
// phase, so two calls may be pending while a third runs.
inline constexpr std::uint32_t rings_per_queue = 3;
inline constexpr std::uint32_t ring_depth = 8;
inline constexpr std::uint32_t chunks_per_queue = rings_per_queue * ring_depth;

inline constexpr std::uint32_t min_chunk_bytes = 32 * kib;

// UCX has no RDMA read for very short messages, and would copy GPU memory itself.
inline constexpr std::uint32_t min_put_bytes = 256;

// Chunks shrink as a team grows, so that their memory does not. All ranks find the same size.
constexpr std::uint32_t default_chunk_bytes(const RelayMap& relay_map) {
  constexpr std::uint32_t all_chunks_bytes = 768 * mib;
  const std::uint32_t chunks =
      (relay_map.send_queues() + relay_map.max_recv_queues) * chunks_per_queue;
  return std::min<std::uint32_t>(2 * mib, all_chunks_bytes / chunks / line_bytes * line_bytes);
}

constexpr std::size_t queue_memory_bytes(const RelayMap& relay_map, std::uint32_t chunk_bytes) {
  return std::size_t{relay_map.queues()} * chunks_per_queue * chunk_bytes;
}

// The start of every chunk.
struct alignas(16) ChunkHeader {
  std::uint32_t signature;
  std::uint32_t tokens;    // In this chunk. For a plan, all tokens of the sender.
  std::uint64_t capacity;  // Only for a plan.
};

// The layout of a chunk: the header, the tokens' records, their tags, their items, and their rows.
// Tags and items have 4 bytes. It has no gaps, so that one put sends it.
struct ChunkFormat {
  static constexpr std::uint32_t max_overhead = sizeof(ChunkHeader) + vector_bytes + line_bytes;

  constexpr std::uint32_t tags_offset(std::uint32_t tokens) const {
    return sizeof(ChunkHeader) + tokens * top_k * sizeof(SlotRecord);
  }
  constexpr std::uint32_t items_offset(std::uint32_t tokens) const {
    return round_up(tags_offset(tokens) + tokens * sizeof(std::uint32_t), vector_bytes);
  }
  constexpr std::uint32_t rows_offset(std::uint32_t tokens) const {
    return round_up(items_offset(tokens) + tokens * items * sizeof(std::uint32_t), line_bytes);
  }
  constexpr std::uint32_t bytes(std::uint32_t tokens) const {
    return rows_offset(tokens) + tokens * row_stride;
  }
  constexpr std::uint64_t bytes_per_token(std::uint32_t rows) const {
    return top_k * sizeof(SlotRecord) + (std::uint64_t{1} + items) * sizeof(std::uint32_t) +
           std::uint64_t{rows} * row_stride;
  }

  std::uint32_t top_k;
  std::uint32_t items;  // Of each token.
  std::uint32_t row_stride;
};

// A round is the same range of tokens on every rank. Among many nodes only a few of them go to
// each, so a round can have far more tokens than a chunk. For each of these lengths, a plan finds
// the most pairs of a token and a rank that any rank would send to one node in one round.
inline constexpr std::uint32_t round_lengths = warp_size;

// 8, 12, 16, 24 and so on.
constexpr std::uint32_t round_length(std::uint32_t index) {
  return (8 + index % 2 * 4) << index / 2;
}

// What fits both a chunk and its copy in a relay's window.
struct RoundLimits {
  std::uint32_t tokens;              // Whatever their routes.
  std::uint32_t pairs;               // Of a token and a rank.
  std::uint32_t window_share_bytes;  // A receive queue's share of half a window.
};

}  // namespace stretto::gpu
