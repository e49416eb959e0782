// Any collective, as what a rank sends to each rank and gets from each. Two kernels run them all.
#pragma once

#include <ucc/api/ucc.h>

#include "components/tl/cuda/kernels/fabric.h"

namespace stretto::gpu {

struct Leg {
  const std::byte* from;
  std::uint64_t sent_bytes;
  std::byte* to;
  std::uint64_t received_bytes;
};

struct ReduceSpec {
  ucc_datatype_t type;
  ucc_reduction_op_t op;
};

constexpr bool kernels_can_reduce(ucc_datatype_t type) {
  return type <= UCC_DT_BFLOAT16 && type != UCC_DT_INT128 && type != UCC_DT_UINT128;
}

struct Transfers {
  std::uint64_t longest_block;  // Of those that this rank sends or gets.
  // If it folds, all that a rank gets is reduced into the `to` of its own leg.
  bool is_reduction;
  ReduceSpec reduce_spec;
  Leg legs[most_ranks];
};

// One hop: data travels in packets beside the greeting.
struct OneShotParams {
  Fabric fabric;
  std::uint64_t ticket;
  std::uint32_t history_hash;
  Transfers transfers;  // Last, since only the legs in use are passed.
};

// A block serves this many packets of each rank at a time.
inline constexpr std::uint32_t one_shot_columns = 128;
inline constexpr std::uint32_t one_shot_threads = 1024;

constexpr std::uint64_t longest_one_shot_block(Rank ranks) {
  return payload_packets / one_shot_columns / ranks * one_shot_columns * sizeof(Packet::payload);
}

// How peers can address a buffer of a rank. Whether they have mapped it is looked up
// on the device, so that a graph gains from mappings that are made after its capture.
struct Exposure {
  const std::byte* start = nullptr;
  // In the arena: where `start` lies, and the serial number of its slab.
  std::uint64_t offset = 0;
  std::uint64_t needed_slabs = unlimited;
  // By address: pinned memory that says where each rank has `start`, or zero while it has not.
  const std::uint64_t* addresses = nullptr;
  std::uint64_t known_addresses[most_ranks]{};  // What that said at post, which spares a slow load.
};

// What a rank tells one other of the two blocks between them. A place is an address in the hearer's
// process, or an offset in the speaker's arena with this bit set.
inline constexpr std::uint64_t in_arena = std::uint64_t{1} << 63;

struct BlockPort {
  static constexpr std::uint32_t pointers = 0;

  std::uint64_t source;
  std::uint64_t target;
  std::uint64_t sent_bytes;
  std::uint64_t longest_block;
  std::uint64_t history_hash;
};

struct BulkParams {
  Fabric fabric;
  std::uint64_t ticket;
  Offer<BlockPort> own;
  Exposure source;
  Exposure destination;  // Offered only where one load can feed a store to every rank.
  // Two shots: a rank gets only its own slice, and then passes that on.
  bool two_shots;
  bool one_source;  // All legs that send anything send the same bytes.
  Rank first_sender;
  Rank senders;
  std::uint32_t piece_shift;
  std::uint32_t shot_bytes;  // The most of a slice that passes through the window in a round.
  std::uint32_t small_half_window_bytes;  // Until all ranks have their whole windows.
  Transfers transfers;
};

Kernel<OneShotParams> one_shot_kernel(Rank ranks);
Kernel<BulkParams> bulk_kernel();

}  // namespace stretto::gpu
