// The parameters of the two collective kernels. Any collective is described by what a rank sends to
// each rank and receives from each.
#pragma once

#include "components/cuda/reduce_spec.h"
#include "components/tl/cuda/device/communicator.h"

namespace stretto::gpu {

// What this rank sends to one peer, and receives from it.
struct PeerTransfer {
  const std::byte* from;
  std::uint64_t sent_bytes;
  std::byte* to;
  std::uint64_t received_bytes;
};

// This rank's transfers with all ranks in one collective.
struct Transfers {
  std::uint64_t longest_block;  // Of those that this rank sends or receives.
  // In a reduction, all that a rank receives is reduced into the `to` of its own entry.
  bool is_reduction;
  ReduceSpec reduce_spec;
  PeerTransfer peers[max_ranks];
};

// The one-shot kernel's parameters. Data travels in packets beside the handshake, in one hop.
struct OneShotParams {
  DeviceCommunicator dev_comm;
  std::uint64_t completion_id;
  std::uint32_t history_hash;
  Transfers transfers;  // Last, since only the entries in use are passed.
};

// A block serves this many packets of each rank at a time.
inline constexpr std::uint32_t one_shot_columns = 128;
inline constexpr std::uint32_t one_shot_threads = 1024;

constexpr std::uint64_t longest_one_shot_block(Rank ranks) {
  return payload_packets / one_shot_columns / ranks * one_shot_columns * sizeof(Packet::payload);
}

// Where a buffer of this rank is mapped on its peers. The kernel checks whether they have mapped
// it, so that a graph benefits from mappings that are made after its capture.
struct PeerMapping {
  const std::byte* start = nullptr;
  // For the heap: the arena offset of `start`, and the serial number of its slab.
  std::uint64_t offset = 0;
  std::uint64_t needed_slabs = unlimited;
  // For CUDA IPC: pinned memory with each rank's address for `start`, or zero until it has one.
  const std::uint64_t* addresses = nullptr;
  std::uint64_t known_addresses[max_ranks]{};  // Its values at post, to spare a slow load.
};

// An encoded address is either an address in the receiver's process, or an offset in the sender's
// arena with this bit set.
inline constexpr std::uint64_t in_arena = std::uint64_t{1} << 63;

// What a rank tells one peer about the two blocks between them. Addresses are encoded.
struct BulkPeerArgs {
  static constexpr std::uint32_t pointers = 0;

  std::uint64_t source;
  std::uint64_t target;
  std::uint64_t sent_bytes;
  std::uint64_t longest_block;
  std::uint64_t history_hash;
};

// The bulk kernel's parameters.
struct BulkParams {
  DeviceCommunicator dev_comm;
  std::uint64_t completion_id;
  Handshake<BulkPeerArgs> handshake;
  PeerMapping source;
  PeerMapping destination;  // Mapped only where one load can feed a store to every rank.
  // With two shots a rank gets only its own slice, and then passes that on.
  bool two_shots;
  bool one_source;  // Every peer that is sent anything is sent the same bytes.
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
