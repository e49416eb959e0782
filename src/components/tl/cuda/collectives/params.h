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

// The packet kernel's parameters. Data travels in packets beside the handshake.
struct PacketParams {
  DeviceCommunicator dev_comm;
  std::uint64_t completion_id;
  std::uint32_t history_hash;
  bool two_shots;       // Of an allreduce.
  Transfers transfers;  // Last, since only the entries in use are passed.
};

// A block serves this many packets of each rank at a time.
inline constexpr std::uint32_t packet_columns = 128;
inline constexpr std::uint32_t packet_threads = 1024;

constexpr std::uint64_t longest_one_shot_block(Rank ranks) {
  return payload_packets / packet_columns / ranks * packet_columns * sizeof(Packet::payload);
}

// Two shots share that room.
constexpr std::uint64_t longest_two_shot_vector(Rank ranks) {
  return longest_one_shot_block(2 * ranks) * ranks;
}

// Where the peers find a buffer of this rank.
struct PeerMapping {
  const std::byte* start = nullptr;
  std::uint64_t needed_slabs = unlimited;  // For the heap, the serial number of its slab.
  PeerAddress address{};
};

// What a rank tells one peer about the two blocks between them.
struct BulkPeerArgs {
  static constexpr std::uint32_t pointers = 2;

  std::byte* source;
  std::byte* target;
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

Kernel<PacketParams> packet_kernel(Rank ranks);
Kernel<BulkParams> bulk_kernel();

}  // namespace stretto::gpu
