// The protocol between the threads that use device channels and their proxy. It compiles for the
// GPU and for the host. Programs include <stretto/channel_device.hpp> instead.
#ifndef STRETTO_CHANNEL_FIFO_HPP_
#define STRETTO_CHANNEL_FIFO_HPP_

#include <sched.h>
#include <stretto/channels.h>

#include <cstdint>
#include <ctime>

#ifdef __CUDACC__
#define STRETTO_CHANNEL_FUNCTION __host__ __device__ __forceinline__
#else
#define STRETTO_CHANNEL_FUNCTION inline
#endif

namespace stretto::fifo {

using Handle = stretto_channels_device_t;
using Word = std::uint64_t;

// "Near" words are in the calling threads' own memory, and "far" ones are shared with a proxy.
#ifdef __CUDA_ARCH__

STRETTO_CHANNEL_FUNCTION Word load_near(const Word* place) {
  Word value;
  asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(value) : "l"(place) : "memory");
  return value;
}
STRETTO_CHANNEL_FUNCTION void store_near(Word* place, Word value) {
  asm volatile("st.release.gpu.u64 [%0], %1;" : : "l"(place), "l"(value) : "memory");
}
STRETTO_CHANNEL_FUNCTION Word add_near(Word* place, Word amount) {
  return atomicAdd(reinterpret_cast<unsigned long long*>(place), amount);
}
STRETTO_CHANNEL_FUNCTION bool replace_near(Word* place, Word expected, Word value) {
  return atomicCAS(reinterpret_cast<unsigned long long*>(place), expected, value) == expected;
}
STRETTO_CHANNEL_FUNCTION Word load_far(const Word* place) {
  Word value;
  asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(place) : "memory");
  return value;
}
STRETTO_CHANNEL_FUNCTION void store_far(Word* place, Word value) {
  asm volatile("st.release.sys.u64 [%0], %1;" : : "l"(place), "l"(value) : "memory");
}
// The one fence releases the caller's data, and also completes the acquire of `known_tail`.
STRETTO_CHANNEL_FUNCTION void store_slot(Word* slot, Word a, Word b, Word c, Word d) {
  asm volatile(
      "fence.acq_rel.sys;"
      "st.relaxed.sys.v2.u64 [%0], {%1, %2};"
      "st.relaxed.sys.v2.u64 [%0 + 16], {%3, %4};"
      :
      : "l"(slot), "l"(a), "l"(b), "l"(c), "l"(d)
      : "memory");
}
STRETTO_CHANNEL_FUNCTION Word nanoseconds() {
  Word time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}
STRETTO_CHANNEL_FUNCTION void relax() {}

#else

inline Word load_near(const Word* place) { return __atomic_load_n(place, __ATOMIC_ACQUIRE); }
inline void store_near(Word* place, Word value) {
  __atomic_store_n(place, value, __ATOMIC_RELEASE);
}
inline Word add_near(Word* place, Word amount) {
  return __atomic_fetch_add(place, amount, __ATOMIC_RELAXED);
}
inline bool replace_near(Word* place, Word expected, Word value) {
  return __atomic_compare_exchange_n(place, &expected, value, false, __ATOMIC_RELAXED,
                                     __ATOMIC_RELAXED);
}
inline Word load_far(const Word* place) { return load_near(place); }
inline void store_far(Word* place, Word value) { store_near(place, value); }
inline void store_slot(Word* slot, Word a, Word b, Word c, Word d) {
  store_far(slot + 3, d);
  store_far(slot + 2, c);
  store_far(slot + 1, b);
  store_far(slot, a);
}
inline Word nanoseconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<Word>(time.tv_sec) * 1'000'000'000 + static_cast<Word>(time.tv_nsec);
}
inline void relax() { sched_yield(); }

#endif

// Positions and counts may wrap.
STRETTO_CHANNEL_FUNCTION bool has_reached(Word value, Word target) {
  return static_cast<std::int64_t>(value - target) >= 0;
}

STRETTO_CHANNEL_FUNCTION ucc_status_t load_status(const Word* place) {
  return static_cast<ucc_status_t>(static_cast<std::int64_t>(load_far(place)));
}

// Why a thread asks the proxy to end the channels.
enum class Complaint : std::uint8_t {
  none,
  no_room,
  no_signal,
  no_flush,
  bad_peer,
  bad_signal,
  bad_amount
};

STRETTO_CHANNEL_FUNCTION void complain(const Handle& handle, Complaint what, std::uint32_t about) {
  if (load_far(handle.complaint) == 0) {
    store_far(handle.complaint, Word{about} << 32 | static_cast<Word>(what));
  }
}

// Polls until `ready`, or until the channel to `peer` has ended. For the FIFO, `peer` is the team's
// size. At the deadline it lets the proxy end the channels, which first stops every transfer.
template <class Ready>
STRETTO_CHANNEL_FUNCTION ucc_status_t await(const Handle& handle, std::uint32_t peer,
                                            Complaint when_late, Ready ready) {
  constexpr std::uint32_t polls_per_check = 256;
  constexpr Word grace_for_proxy_ns = 5'000'000'000;
  Word since = 0;
  for (std::uint32_t polls = 1; !ready(); ++polls) {
    relax();
    if (polls % polls_per_check != 0) {
      continue;
    }
    if (const ucc_status_t status = load_status(handle.status + peer); status != UCC_OK) {
      return ready() ? UCC_OK : status;
    }
    const Word time = nanoseconds();
    since = since == 0 || time < since ? time : since;  // A GPU's timer may step back.
    if (time - since > handle.timeout_ns) {
      complain(handle, when_late, peer);
    }
    if (time - since > handle.timeout_ns + grace_for_proxy_ns) {
      return UCC_ERR_TIMED_OUT;
    }
  }
  return UCC_OK;
}

enum class Verb : std::uint8_t { put, get, signal, put_with_signal, flush };

struct Command {
  Verb verb;
  std::uint32_t peer;
  std::uint32_t signal;
  std::uint32_t own_region;
  std::uint32_t peer_region;
  Word own_offset;
  Word peer_offset;
  Word amount;  // Bytes, or what a signal adds.
};

// A slot is four words. The lowest bit of each tells odd laps of the ring from even ones, so slots
// need no clearing, and the words of one may reach the host in any order.
inline constexpr std::uint32_t slot_words = 4;
inline constexpr Word most_in_word = ~Word{0} >> 1;
inline constexpr Word most_in_region_field = 0xff;

STRETTO_CHANNEL_FUNCTION Word lap_bit(const Handle& handle, Word position) {
  return (position & handle.depth) != 0 ? 1 : 0;
}

STRETTO_CHANNEL_FUNCTION Word* slot_at(const Handle& handle, Word position) {
  return handle.slots + (position & (handle.depth - 1)) * slot_words;
}

// A value that does not fit its field stays too large, so that the proxy refuses it.
STRETTO_CHANNEL_FUNCTION Word at_most(Word value, Word most) { return value < most ? value : most; }

STRETTO_CHANNEL_FUNCTION void write(const Handle& handle, Word position, const Command& command) {
  const Word names = static_cast<Word>(command.verb) |
                     at_most(command.own_region, most_in_region_field) << 4 |
                     at_most(command.peer_region, most_in_region_field) << 12 |
                     Word{command.signal} << 20 | Word{command.peer} << 36;
  const Word lap = lap_bit(handle, position);
  store_slot(slot_at(handle, position), names << 1 | lap,
             at_most(command.own_offset, most_in_word) << 1 | lap,
             at_most(command.peer_offset, most_in_word) << 1 | lap,
             at_most(command.amount, most_in_word) << 1 | lap);
}

// For the proxy. Returns false if the command at `position` has not fully arrived.
inline bool read(const Handle& handle, Word position, Command& command) {
  const Word* slot = slot_at(handle, position);
  Word words[slot_words];
  for (std::uint32_t index = 0; index < slot_words; ++index) {
    const Word word = __atomic_load_n(slot + index, __ATOMIC_ACQUIRE);
    if ((word & 1) != lap_bit(handle, position)) {
      return false;
    }
    words[index] = word >> 1;
  }
  command = {static_cast<Verb>(words[0] & 0xf),
             static_cast<std::uint32_t>(words[0] >> 36),
             static_cast<std::uint32_t>(words[0] >> 20 & 0xffff),
             static_cast<std::uint32_t>(words[0] >> 4 & most_in_region_field),
             static_cast<std::uint32_t>(words[0] >> 12 & most_in_region_field),
             words[1],
             words[2],
             words[3]};
  return true;
}

// For the proxy: makes the slots look as the lap before `first_position` left them.
inline void clear_slots(const Handle& handle, Word first_position) {
  for (Word position = first_position - handle.depth; position != first_position; ++position) {
    const Word lap = lap_bit(handle, position);
    store_slot(slot_at(handle, position), lap, lap, lap, lap);
  }
}

// Of the threads that wait for room, only the first in line reads the tail across the bus. That
// also leaves `known_tail` with one writer at a time.
STRETTO_CHANNEL_FUNCTION bool has_room(const Handle& handle, Word position) {
  const Word known = load_near(handle.known_tail);
  if (position - known != handle.depth) {
    return !has_reached(position, known + handle.depth);
  }
  const Word tail = load_far(handle.tail);
  if (tail != known) {
    store_near(handle.known_tail, tail);
  }
  return tail != known;
}

STRETTO_CHANNEL_FUNCTION ucc_status_t push(const Handle& handle, const Command& command,
                                           Word& position) {
  const Word mine = position = add_near(handle.head, 1);
  const ucc_status_t status =
      await(handle, handle.ranks, Complaint::no_room, [&] { return has_room(handle, mine); });
  if (status == UCC_OK) {
    write(handle, mine, command);
  }
  return status;
}

}  // namespace stretto::fifo

#endif
