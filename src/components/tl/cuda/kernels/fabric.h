// What the kernels of a team share: the memory through which they meet, and how they find it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/types.h"
#include "ep/host_device.h"

namespace stretto::gpu {

inline constexpr std::uint32_t warp_size = 32;
inline constexpr std::uint32_t vector_bytes = 16;
inline constexpr std::uint32_t line_bytes = 128;
inline constexpr std::uint32_t most_ranks = 64;
inline constexpr std::uint32_t most_blocks = 256;
inline constexpr std::uint32_t most_experts = 4096;
inline constexpr std::uint32_t most_plan_blocks = 32;
inline constexpr std::uint32_t most_counters = most_experts + most_ranks + 4;
inline constexpr std::uint32_t most_port_words = 8;
inline constexpr std::uint32_t packet_sets = 4;
inline constexpr std::uint32_t payload_packets = 64 * kib;
inline constexpr std::uint32_t ring_slots = 32;

// A bit for each rank.
using RankSet = std::uint64_t;

constexpr RankSet only_rank(Rank rank) { return RankSet{1} << rank; }
constexpr RankSet all_ranks(Rank ranks) { return ~RankSet{0} >> (most_ranks - ranks); }

// Written and read in one access, so it needs no fence: the payload is valid once `call` matches.
struct alignas(16) Packet {
  std::uint64_t payload;
  std::uint64_t call;
};

// The same on all ranks between calls. It lives on the device so that graphs replay, and is wide
// enough never to wrap.
struct alignas(16) Clock {
  std::uint64_t calls;
  std::uint64_t barriers;
};

enum class Cause : std::uint8_t {
  none,
  timed_out,
  aborted,
  mismatch,
  no_buffer,
  masked,
  no_lane,
  earlier_mismatch,
  exited,
  still_writing,
  overflow,
  bad_index
};

// How waits and failures name a rank of another node, where the fabric is one node of a team.
constexpr Rank far_rank(Rank in_whole_team) { return most_ranks + in_whole_team; }

// Why a team's kernels have stopped, as one word.
struct alignas(4) Failure {
  Cause cause;
  std::uint8_t witness;  // The rank that gave up.
  std::uint8_t culprit;
  std::uint8_t unused;
};

// How far one direction of a pair's messages has come.
struct RingEnd {
  std::uint64_t chunks;
  std::uint32_t finished_blocks;
};

// What a rank knows of the two rings between it and one peer.
struct RingState {
  Packet filled[ring_slots];  // Here: the message's signature, and the chunk's number plus 1.
  std::uint64_t emptied[ring_slots];  // At the peer.
  RingEnd ends[2];                    // Sending, receiving.
};

// What all peers have mapped of a rank's arena, as its host last said.
struct Advertised {
  std::uint64_t slabs;  // Those up to this serial number.
  std::uint64_t has_whole_window;
};

// The start of each rank's arena. Peers write here, and only the owner polls. A rank's greetings
// are at most three calls ahead of those that another is reading, so packets take turns in four
// sets.
struct Mailbox {
  Clock clock;
  Advertised advertised;
  std::uint32_t failure;
  std::uint32_t finished_blocks;
  std::uint8_t has_quit[most_ranks];  // Where ranks are masked, a failure is told here.
  alignas(128) std::uint32_t writers[most_blocks];  // Only a failing peer reads these.
  alignas(128) Packet greetings[packet_sets][most_ranks][1 + most_port_words];
  Packet presences[packet_sets][most_ranks];  // These two are for a roll call.
  Packet verdicts[packet_sets][most_ranks];
  std::uint64_t arrivals[most_ranks][most_blocks];  // The latest barrier of each block of a rank.
  std::uint32_t tallies[most_plan_blocks][most_counters];
  RingState rings[most_ranks];
  alignas(128) Packet payload[2][payload_packets];
  Packet counts[most_ranks][packet_sets][most_counters / 2];  // Only the team's ranks have one.
};

// The staging window follows the mailbox.
constexpr std::uint32_t window_offset(Rank ranks) {
  return round_up(offsetof(Mailbox, counts) + ranks * sizeof(Mailbox::counts[0]), 4 * kib);
}

// Pinned host memory, which kernels read only when a wait drags on.
struct Status {
  std::uint64_t finished_ticket;  // The host sees this sooner than it would an event.
  std::uint32_t abort;
  std::uint32_t failure;
  std::uint32_t halted;  // Why a kernel waits for the process to be ended.
  std::uint8_t exited[far_rank(most_ranks)];
  std::uint8_t awaited[far_rank(most_ranks)];
  std::uint8_t lost[far_rank(most_ranks)];  // Set by the host, and by kernels that mask a rank.
};

// What a rank says of itself at the start of every call.
struct alignas(8) Attendee {
  std::uint32_t signature;
  std::uint16_t blocks;      // Zero for a masked rank.
  std::uint8_t visible;      // Peers can address the buffers of its port.
  std::uint8_t accepts : 4;  // They can store to a collective's destination.
  std::uint8_t has_whole_window : 4;
};

// A port is what peers need to know of a rank's arguments: `Port::pointers` addresses, and then
// plain values. They hear it as `words`, in which arena offsets stand for the addresses.
template <class Port>
struct Offer {
  static constexpr std::uint32_t word_count = sizeof(Port) / sizeof(std::uint64_t);
  static_assert(sizeof(Port) % sizeof(std::uint64_t) == 0 && word_count <= most_port_words);

  Port port;
  std::uint64_t words[word_count];
  std::uint64_t needed_slabs;  // The port is visible if slabs up to this one are advertised.
};

struct NoPort {
  static constexpr std::uint32_t pointers = 0;

  std::uint64_t unused;
};

struct Fabric {
  STRETTO_HOST_DEVICE std::byte* arena(Rank owner) const { return arenas + owner * arena_stride; }
  STRETTO_HOST_DEVICE Mailbox& mailbox(Rank owner) const {
    return *reinterpret_cast<Mailbox*>(arena(owner));
  }
  // Rounds use the halves of a window in turn.
  STRETTO_HOST_DEVICE std::byte* window(Rank owner, std::uint64_t round) const {
    return arena(owner) + window_offset + round % 2 * half_window_bytes;
  }

  std::byte* arenas;
  std::uint64_t arena_stride;
  std::uint32_t window_offset;
  std::uint32_t half_window_bytes;
  Status* status;
  RankSet mapped_ranks;       // Only sends and receives run without all.
  std::uint64_t patience_ns;  // For one wait.
  Rank rank;
  Rank ranks;
  std::uint32_t signature;
  std::uint32_t tile_bytes;
  bool bulk_copies;
  bool masks;                 // The call goes on without ranks that are lost or too late.
  bool halts;                 // If the call fails.
  bool halts_at_faulty_plan;  // Masking does not excuse that.
  bool writes_to_peers;
  bool is_written_by_peers;
};

// A kernel that moves data has this many warps. Its shared memory holds a tile for each, and then
// their transaction barriers and what each rank said.
inline constexpr std::uint32_t mover_warps = 16;
inline constexpr std::uint32_t mover_threads = mover_warps * warp_size;

constexpr std::uint32_t bytes_after_tiles(Rank ranks) {
  return sizeof(std::uint64_t) * (mover_warps + ranks * (1 + most_port_words));
}

// A __global__ function with one parameter.
template <class Params>
struct Kernel {
  const void* function;
};

}  // namespace stretto::gpu
