// The layout of the single-producer, single-consumer queue from one rank to another.
//
// A queue is a ring of cache-line cells, followed by a ring of payload bytes. The reader polls only
// the next cell, so a short message costs one cache-line transfer.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "component/wire.h"
#include "components/tl/shm/cache_distance.h"
#include "components/tl/shm/control_queue.h"
#include "components/tl/shm/limits.h"

namespace stretto::shm {

// A rendezvous RTS (ready to send): where a long message is in its sender's memory.
struct Rts {
  static constexpr std::int32_t private_memory = -1;

  std::uint64_t token;
  std::uint64_t bytes;
  std::uint64_t address;  // An offset into the slab, if there is one.
  std::uint64_t slab_bytes;
  std::uint32_t failures_before;  // The sender's FailedDomains::count when it sent the RTS.
  std::int32_t slab_file;  // The sender's descriptor of the heap slab that holds the message.
};

// One entry of a queue.
struct alignas(cache_line) Cell {
  enum class Kind : std::uint8_t {
    eager,     // A whole message: in `body` if it fits, and otherwise in the payload ring.
    rts,       // `body` is an Rts. The receiver replies with `fin` or `cts`.
    fin,       // `body` is the token of an RTS whose data the receiver has read directly.
    cts,       // `body` is the token of an RTS whose data the sender should copy through the ring.
    fragment,  // `body` is the token of an RTS, and the payload is the next part of its message.
  };
  struct Header {
    Kind kind : 8;
    std::uint32_t bytes : 24;  // The length of the payload, or of a message in `body`.
  };
  using Body = std::array<std::byte, 40>;

  // Never zero, so that zeroed memory holds no ready cell, whatever the first sequence number is.
  static std::uint32_t ready_flag_for(std::uint64_t count) {
    return static_cast<std::uint32_t>(count << 1 | 1);
  }

  std::atomic<std::uint32_t> ready_flag;  // Written last.
  Header header;
  Envelope envelope;
  Body body;
};
static_assert(sizeof(Cell) == cache_line && sizeof(Rts) <= sizeof(Cell::Body));

// The domain keys in which a rank has cancelled transfers. Its peer stops waiting in those domains,
// and fails the receives of their RTSs, whose buffers may have been reused.
//
// As with a seqlock, the peer reads the buffer first and these afterwards. Release and acquire do
// not order that, and only x86 keeps the order without fences.
class FailedDomains {
 public:
  void add(std::uint64_t domain_key) {
    if (!contains(domain_key)) {
      const std::uint64_t count = count_.load();
      latest_[count % latest_.size()] = domain_key;
      count_ = count + 1;
      fence(std::memory_order_release);  // The caller may now overwrite its buffer.
    }
  }

  bool any() const { return count_.load(std::memory_order_acquire) != 0; }

  std::uint32_t count() const { return static_cast<std::uint32_t>(count_.load()); }

  // Whether data that has just been read may be invalid: its domain has failed, or some key added
  // since `count()` was `earlier` has been overwritten.
  bool spoils_reads(std::uint64_t domain_key, std::uint32_t earlier) const {
    fence(std::memory_order_acquire);
    return contains(domain_key) || count() - earlier > latest_.size();
  }

  bool contains(std::uint64_t domain_key) const {
    return any() && std::find(latest_.begin(), latest_.end(), domain_key) != latest_.end();
  }

 private:
  static void fence([[maybe_unused]] std::memory_order order) {
#ifndef __SANITIZE_THREAD__  // g++'s ThreadSanitizer refuses fences.
    std::atomic_thread_fence(order);
#endif
  }

  std::atomic<std::uint64_t> count_;
  std::array<std::atomic<std::uint64_t>, 31> latest_;
};

// The shared part of a queue, apart from its payload ring. Fields with different writers are two
// cache lines apart, since processors fetch lines in pairs.
struct ShmQueue {
  static constexpr std::size_t cell_count = 64;

  // The reader writes these fields. The writer loads them only if its cached values leave no room.
  alignas(2 * cache_line) std::atomic<std::uint64_t> cells_read;
  std::atomic<std::uint64_t> payload_released;
  std::atomic<bool> eager_paused;  // Too many unexpected messages: use only rendezvous.
  std::atomic<bool> reader_is_distant;

  alignas(2 * cache_line) FailedDomains failed_domains;
  alignas(2 * cache_line) std::array<Cell, cell_count> cells;
  LatencyProbe probe;
  alignas(2 * cache_line) ControlQueue control_queue;
};

// A position in the payload ring. Both ends advance one in step, so cells carry no offset.
class PayloadCursor {
 public:
  PayloadCursor() = default;
  explicit PayloadCursor(Bytes ring) : ring_(ring) {}

  std::size_t capacity() const { return ring_.size(); }
  Bytes ring() const { return ring_; }
  std::uint64_t position() const { return position_; }

  // The position after a payload of `bytes`. A payload never wraps: it skips the ring's end.
  std::uint64_t end_of(std::size_t bytes) const {
    const std::size_t to_end = ring_.size() - offset(position_);
    // Consecutive short payloads stay in the first pages, and so never wait for others to fault in.
    const bool starts_over =
        bytes > to_end || (bytes < bulk_bytes && offset(position_) == smallest_ring);
    return position_ + (starts_over ? to_end : 0) + span_of(bytes);
  }

  std::byte* place_of(std::size_t bytes) const {
    return &ring_[offset(end_of(bytes) - span_of(bytes))];
  }

  std::byte* advance(std::size_t bytes) {
    std::byte* place = place_of(bytes);
    position_ = end_of(bytes);
    return place;
  }

 private:
  // Rounds up to whole pages, because the reader's prefetcher continues to the end of a page, and
  // would take the cache lines of the next payload from the writer.
  static std::size_t span_of(std::size_t bytes) { return round_up(bytes, 4 * kib); }

  std::size_t offset(std::uint64_t position) const { return position & (ring_.size() - 1); }

  Bytes ring_;  // Its size is a power of two.
  std::uint64_t position_ = 0;
};

}  // namespace stretto::shm
