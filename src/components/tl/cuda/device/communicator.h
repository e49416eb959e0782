// The device communicator, and the layout of the memory through which a team's kernels synchronise.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/types.h"
#include "components/tl/cuda/device/packet.h"
#include "ep/host_device.h"

namespace stretto::gpu {

inline constexpr std::uint32_t warp_size = 32;
inline constexpr std::uint32_t vector_bytes = 16;
inline constexpr std::uint32_t line_bytes = 128;
inline constexpr std::uint32_t max_ranks = 64;  // On one node.
inline constexpr std::uint32_t max_team_ranks = 512;
inline constexpr std::uint32_t max_blocks = 256;
inline constexpr std::uint32_t max_experts = 4096;
inline constexpr std::uint32_t max_plan_blocks = 32;
inline constexpr std::uint32_t max_counters = max_experts + max_ranks + 4;
inline constexpr std::uint32_t max_team_counters = max_experts + max_team_ranks + 4;
inline constexpr std::uint32_t max_peer_arg_words = 8;
inline constexpr std::uint32_t packet_sets = 4;
inline constexpr std::uint32_t payload_packets = 64 * kib;
inline constexpr std::uint32_t send_buffers = 4;
inline constexpr std::uint32_t notice_words = 2;
inline constexpr std::uint32_t ring_slots = 32;
inline constexpr std::uint32_t max_peer_addresses = 16 * kib;

// A bit for each rank.
using RankSet = std::uint64_t;

constexpr RankSet only_rank(Rank rank) { return RankSet{1} << rank; }
constexpr RankSet all_ranks(Rank ranks) { return ~RankSet{0} >> (max_ranks - ranks); }

// How many calls and barriers the team has completed. It is equal on all ranks between calls, lives
// on the device so that graphs can replay, and is wide enough never to wrap.
struct alignas(16) Epoch {
  std::uint64_t calls;
  std::uint64_t barriers;
};

// Why a kernel has failed.
enum class Cause : std::uint8_t {
  none,
  timed_out,
  aborted,
  mismatch,
  no_buffer,
  masked,
  no_free_ring,
  no_free_buffer,
  earlier_mismatch,
  exited,
  still_writing,
  overflow,
  bad_index
};

// How waits and failures identify a rank by its global number, where the communicator covers one
// node of a team. Ids below `max_ranks` are node-local ranks.
constexpr Rank global_rank_id(Rank global_rank) { return max_ranks + global_rank; }

// Why a team's kernels have stopped, as one word.
struct alignas(4) Failure {
  Cause cause;
  std::uint8_t reporter;  // The rank whose kernel failed.
  std::uint16_t culprit;
};

// The progress of one direction of a pair's messages.
struct RingEnd {
  std::uint64_t chunks;
  std::uint32_t finished_blocks;
};

// A rank's flags and counters for the two point-to-point rings between it and one peer.
struct RingState {
  PacketSlot filled[ring_slots];      // Local slots: the signature, and the chunk's number plus 1.
  std::uint64_t emptied[ring_slots];  // The peer's slots.
  RingEnd ends[2];                    // Sending, receiving.
};

// A rank's flags and counters for the expert calls that go through send buffers.
struct BufferedCalls {
  std::uint64_t sent;
  std::uint32_t open_buffers;  // A bit for each whose call this rank has not yet received.
  std::uint64_t counted[max_plan_blocks];  // The latest call of each block of a deferred plan.
  alignas(128) PacketSlot notices[send_buffers][max_ranks][notice_words];
};

// Which parts of a rank's arena all peers have mapped, as its host last published.
struct Advertised {
  std::uint64_t slabs;  // Those up to this serial number.
  std::uint64_t has_whole_window;
};

// What a rank writes to a peer, and to itself, to try the link between them.
struct alignas(16) LinkSample {
  std::uint64_t data[warp_size];
  std::uint64_t flag;
};

// The flags and counters at the start of each rank's arena. Peers write here, and only the owner
// polls. A rank's handshakes are at most three calls ahead of those that another is reading, so
// packets rotate through four sets.
struct SignalPad {
  Epoch epoch;
  Advertised advertised;
  std::uint32_t failure;
  std::uint32_t finished_blocks;
  std::uint8_t has_failed[max_ranks];              // With masking, failures are posted here.
  alignas(128) std::uint32_t writers[max_blocks];  // Only a failing peer reads these.
  alignas(128) PacketSlot handshakes[packet_sets][max_ranks][1 + max_peer_arg_words];
  PacketSlot present_flags[packet_sets][max_ranks];  // These two are for the membership agreement.
  PacketSlot missing_sets[packet_sets][max_ranks];
  std::uint64_t arrivals[max_ranks][max_blocks];  // The latest barrier of each block of a rank.
  std::uint32_t block_counters[max_plan_blocks][max_team_counters];
  std::uint64_t sent_at[packet_sets + 2 + send_buffers][max_ranks];  // See link_delay.cuh.
  RingState rings[max_ranks];
  BufferedCalls buffered_calls;
  LinkSample link_samples[max_ranks];                // By writer.
  std::uint64_t peer_addresses[max_peer_addresses];  // See PeerAddress. The host writes them.
  alignas(128) PacketSlot payload[2][payload_packets];
  PacketSlot counts[max_ranks][packet_sets][max_counters / 2];  // Only the team's ranks have one.
};

// The window follows the signal pad.
constexpr std::uint32_t window_offset(Rank ranks) {
  return round_up(offsetof(SignalPad, counts) + ranks * sizeof(SignalPad::counts[0]), 4 * kib);
}

// Flags that kernels share with the host, in pinned memory. Kernels read them only during a long
// wait.
struct HostStatus {
  std::uint64_t completion_counter;  // The host sees this sooner than it would an event.
  std::uint32_t abort;
  std::uint32_t failure;
  std::uint32_t halted;  // Why a kernel waits for the process to be ended.
  std::uint8_t exited[global_rank_id(max_team_ranks)];
  std::uint8_t awaited[global_rank_id(max_team_ranks)];
  // Set by the host, and by kernels that mask a rank. Streams copy it to the caller as it is.
  std::int32_t lost[global_rank_id(max_team_ranks)];
};

// The first word of a rank's handshake.
struct alignas(8) PeerInfo {
  std::uint32_t signature;
  std::uint16_t blocks;  // Zero for a masked rank.
  std::uint8_t visible;  // Peers can address the buffers in its arguments.
  // They can store to a collective's destination, or move each row of an expert call directly.
  std::uint8_t allows_direct : 4;
  std::uint8_t has_whole_window : 4;
};

// An encoded address is either an address in the receiver's process, or an offset in the sender's
// arena with this bit set.
inline constexpr std::uint64_t in_arena = std::uint64_t{1} << 63;

// Where the peers find a byte of this rank's memory. The kernel looks that up, so that a graph
// benefits from mappings that are made after its capture.
//
// For an allocation that peers open, the signal pad has a row with each rank's address for its
// start. Rows are reused, so the low byte of each address holds the row's generation.
struct PeerAddress {
  static constexpr std::uint32_t generations = 256;

  std::uint64_t offset;      // From that start. Without a row, it is an encoded address or zero.
  std::uint32_t row;         // Its start in SignalPad::peer_addresses.
  std::uint32_t generation;  // Zero if there is no row.
};

// The arguments that a rank sends to its peers at the start of a call. `PeerArgs` has
// `PeerArgs::pointers` addresses, and then plain values.
template <class PeerArgs>
struct Handshake {
  static constexpr std::uint32_t word_count = sizeof(PeerArgs) / sizeof(std::uint64_t);
  static_assert(sizeof(PeerArgs) % sizeof(std::uint64_t) == 0 && word_count <= max_peer_arg_words);

  PeerArgs args;
  std::uint64_t needed_slabs;  // The buffers are visible only once this slab is advertised.
  std::array<PeerAddress, PeerArgs::pointers> addresses;
};

// The arguments of a call whose peers need none.
struct NoPeerArgs {
  static constexpr std::uint32_t pointers = 0;

  std::uint64_t unused;
};

// A kernel's view of its team within a node: the ranks' arenas, and the settings of one call. It is
// passed by value to every kernel that communicates.
struct DeviceCommunicator {
  STRETTO_HOST_DEVICE std::byte* arena(Rank owner) const { return arenas + owner * arena_stride; }
  STRETTO_HOST_DEVICE SignalPad& signal_pad(Rank owner) const {
    return *reinterpret_cast<SignalPad*>(arena(owner));
  }
  // Rounds alternate between the halves of a window.
  STRETTO_HOST_DEVICE std::byte* window(Rank owner, std::uint64_t round) const {
    return arena(owner) + window_offset + round % 2 * half_window_bytes;
  }

  std::byte* arenas;
  std::uint64_t arena_stride;
  std::uint32_t window_offset;
  std::uint32_t half_window_bytes;
  HostStatus* status;
  RankSet mapped_ranks;      // Only sends and receives run without all.
  std::uint64_t timeout_ns;  // For one wait.
  Rank rank;
  Rank ranks;
  std::uint32_t signature;
  std::uint32_t tile_bytes;
  bool use_tma;
  bool masks;                 // The call goes on without ranks that are lost or too late.
  bool halts;                 // The kernel halts if the call fails.
  bool halts_at_faulty_plan;  // Even with masking.
  bool writes_to_peers;
  bool is_written_by_peers;
  bool overlaps_plan;  // The kernel does not begin by waiting for the previous one.
};

// A copy kernel has this many warps. Its shared memory holds a tile for each, then their
// transaction barriers, their ballots, and each rank's handshake.
inline constexpr std::uint32_t copy_warps = 16;
inline constexpr std::uint32_t copy_threads = copy_warps * warp_size;

constexpr std::uint32_t bytes_after_tiles(Rank ranks) {
  return sizeof(std::uint64_t) * (copy_warps + ranks * (1 + max_peer_arg_words)) +
         sizeof(std::uint32_t) * copy_warps;
}

// A __global__ function with one parameter.
template <class Params>
struct Kernel {
  const void* function;
};

}  // namespace stretto::gpu
