// The two ends of a queue. Each is private to its process.
#pragma once

#include "components/tl/shm/shm_queue.h"
#include "memory/copy.h"

namespace stretto::shm {

// A queue and its payload ring, as one process has mapped them.
struct QueueMemory {
  ShmQueue* queue = nullptr;
  Bytes ring;
};

inline void prefetch_for_writing(const std::byte* line) {
#ifdef __x86_64__
  asm("prefetchw %0" : : "m"(*line));  // The builtin needs a compiler flag to ask for ownership.
#else
  __builtin_prefetch(line, 1);
#endif
}

// For a few bytes, a call to memcpy costs more than the copy.
inline void copy_short(std::byte* to, ConstBytes from) {
  constexpr std::size_t word = 8;
  if (from.size() >= word && from.size() <= 2 * word) {
    std::memmove(to, from.data(), word);
    std::memmove(to + from.size() - word, from.data() + from.size() - word, word);
  } else {
    copy({to, from.size()}, from);
  }
}

// The producer's end of a queue.
class QueueWriter {
 public:
  QueueWriter(QueueMemory memory, std::uint64_t first_count)
      : queue_(*memory.queue), payload_(memory.ring), first_count_(first_count) {}

  FailedDomains& failed_domains() const { return queue_.failed_domains; }
  bool is_eager_paused() const { return eager_paused_; }
  std::size_t payload_capacity() const { return payload_.capacity(); }

  // Whether a cell with that many bytes in the payload ring can be written now.
  bool has_room(std::size_t payload_bytes = 0) {
    if (!eager_paused_ && fits(payload_bytes)) [[likely]] {
      return true;
    }
    refresh_reader_state();
    return fits(payload_bytes);
  }

  // Reserves a cell for a reply that must not wait. At most half of the cells can be reserved.
  bool reserve() {
    const bool granted = reserved_ < ShmQueue::cell_count / 2 && has_room();
    reserved_ += granted ? 1 : 0;
    return granted;
  }
  void end_reservation() { --reserved_; }
  bool has_reservations() const { return reserved_ != 0; }

  // Prefetches the next cell from the reader's cache, a moment before it is written.
  void prefetch_next_cell() const {
    prefetch_for_writing(bytes_of(queue_.cells[cells_written_ % ShmQueue::cell_count]).data());
  }

  // Before `write` or `write_with_payload`, the caller must make sure that there is room.
  void write(Cell::Kind kind, const Envelope& envelope, ConstBytes body) {
    publish(kind, envelope, body, body.size());
  }
  // Writes the payload first, so that the reader loses the cache line that it polls only once.
  void write_with_payload(Cell::Kind kind, const Envelope& envelope, ConstBytes body,
                          ConstBytes payload) {
    const Bytes place(payload_.advance(payload.size()), payload.size());
    const bool is_bulk = payload.size() >= bulk_bytes;
    is_bulk ? copy_bulk(place, payload) : copy(place, payload);
    publish(kind, envelope, body, payload.size());
    if (!is_bulk) {
      prefetch_next_payload(payload.size());
    }
  }

  // Called before a bulk payload or an RTS is written. QueueReader's is called after one is read.
  void on_bulk_transfer();

 private:
  bool fits(std::size_t payload_bytes) const {
    return cells_written_ + reserved_ - cells_read_ < ShmQueue::cell_count &&
           (payload_bytes == 0 ||
            payload_.end_of(payload_bytes) - payload_released_ <= payload_.capacity());
  }

  void publish(Cell::Kind kind, const Envelope& envelope, ConstBytes body, std::size_t bytes) {
    Cell& cell = queue_.cells[cells_written_ % ShmQueue::cell_count];
    copy_short(cell.body.data(), body);
    cell.header = {kind, static_cast<std::uint32_t>(bytes)};
    cell.envelope = envelope;
    cell.ready_flag.store(Cell::ready_flag_for(first_count_ + cells_written_++),
                          std::memory_order_release);
  }

  // The next message is probably as long, so its lines are prefetched while this one is in flight.
  void prefetch_next_payload(std::size_t bytes) const {
    if (fits(bytes)) {
      const std::byte* next = payload_.place_of(bytes);
      for (std::size_t offset = 0; offset < bytes; offset += cache_line) {
        prefetch_for_writing(next + offset);
      }
    }
  }

  void copy_bulk(Bytes place, ConstBytes payload);
  void refresh_reader_state();

  ShmQueue& queue_;
  PayloadCursor payload_;
  std::uint64_t first_count_;
  std::uint64_t cells_written_ = 0;
  std::uint64_t reserved_ = 0;  // Cells reserved for replies.
  std::uint64_t bulk_cells_ = 0;
  // Cached copies of the reader's fields.
  std::uint64_t cells_read_ = 0;
  std::uint64_t payload_released_ = 0;
  bool eager_paused_ = false;
  bool reader_is_distant_ = false;
};

// The consumer's end of a queue.
class QueueReader {
 public:
  QueueReader(QueueMemory memory, std::uint64_t first_count)
      : queue_(*memory.queue), payload_(memory.ring), first_count_(first_count) {}

  const FailedDomains& failed_domains() const { return queue_.failed_domains; }
  ControlQueue& control_queue() const { return queue_.control_queue; }
  bool writer_is_distant() const { return distance_.is_distant(); }

  // Returns the next cell, or null until it has been written.
  const Cell* peek() const {
    const Cell& cell = queue_.cells[cells_read_ % ShmQueue::cell_count];
    return cell.ready_flag.load(std::memory_order_acquire) ==
                   Cell::ready_flag_for(first_count_ + cells_read_)
               ? &cell
               : nullptr;
  }
  void pop() { queue_.cells_read.store(++cells_read_, std::memory_order_release); }

  std::size_t payload_capacity() const { return payload_.capacity(); }
  std::uint64_t payload_position() const { return payload_.position(); }
  const std::byte* peek_payload(std::size_t bytes) const { return payload_.place_of(bytes); }
  ConstBytes take_payload(std::size_t bytes) {
    if (bytes >= bulk_bytes) {
      on_bulk_transfer();
    }
    return {payload_.advance(bytes), bytes};
  }
  void release_payload_before(std::uint64_t position) {
    queue_.payload_released.store(position, std::memory_order_release);
  }

  // Whether the writer may be out of room while the bytes from `position` on are not released.
  bool would_block_writer(std::uint64_t position) const {
    const std::uint64_t furthest =
        std::max(payload_.end_of(1), payload_.end_of(eager_limit(payload_.capacity())));
    return furthest - position > payload_.capacity();
  }

  void set_eager_paused(bool eager_paused) {
    queue_.eager_paused.store(eager_paused, std::memory_order_relaxed);
  }
  void on_bulk_transfer();

 private:
  ShmQueue& queue_;
  PayloadCursor payload_;
  std::uint64_t first_count_;
  std::uint64_t cells_read_ = 0;
  std::uint64_t bulk_cells_ = 0;
  CacheDistanceEstimator distance_;
};

}  // namespace stretto::shm
