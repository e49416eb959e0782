// The two ends of a lane. Each is private to its process.
#pragma once

#include "components/tl/shm/lane.h"
#include "memory/copy.h"

namespace stretto::shm {

// A lane and its payload ring, as one process has them mapped.
struct LaneMemory {
  Lane* lane = nullptr;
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

class LaneWriter {
 public:
  LaneWriter(LaneMemory memory, std::uint64_t first_count)
      : lane_(*memory.lane), payload_(memory.ring), first_count_(first_count) {}

  Failures& failures() const { return lane_.failures; }
  bool reader_is_swamped() const { return swamped_; }
  std::size_t payload_capacity() const { return payload_.capacity(); }

  // Whether a cell with that many bytes in the payload ring can be written now.
  bool has_room(std::size_t payload_bytes = 0) {
    if (!swamped_ && fits(payload_bytes)) [[likely]] {
      return true;
    }
    catch_up_with_reader();
    return fits(payload_bytes);
  }

  // Sets a cell aside for an answer that must not wait. Half of the cells always stay in use.
  bool reserve() {
    const bool granted = reserved_ < Lane::cell_count / 2 && has_room();
    reserved_ += granted ? 1 : 0;
    return granted;
  }
  void end_reservation() { --reserved_; }

  // Starts taking the next cell from the reader's cache, a moment before it is written.
  void expect_write() const {
    prefetch_for_writing(bytes_of(lane_.cells[cells_written_ % Lane::cell_count]).data());
  }

  // For both of these there must be room.
  void write(Cell::Kind kind, const Envelope& envelope, ConstBytes body) {
    publish(kind, envelope, body, body.size());
  }
  // The payload goes first, so that the line which the reader polls is taken from it only once.
  void write_with_payload(Cell::Kind kind, const Envelope& envelope, ConstBytes body,
                          ConstBytes payload) {
    const Bytes place(payload_.advance(payload.size()), payload.size());
    const bool is_bulk = payload.size() >= bulk_bytes;
    is_bulk ? copy_bulk(place, payload) : copy(place, payload);
    publish(kind, envelope, body, payload.size());
    if (!is_bulk) {
      expect_payload(payload.size());
    }
  }

  // Called before a bulk payload or an offer is written, as LaneReader::note_bulk is after.
  void note_bulk();

 private:
  bool fits(std::size_t payload_bytes) const {
    return cells_written_ + reserved_ - cells_read_ < Lane::cell_count &&
           (payload_bytes == 0 ||
            payload_.end_of(payload_bytes) - payload_released_ <= payload_.capacity());
  }

  void publish(Cell::Kind kind, const Envelope& envelope, ConstBytes body, std::size_t bytes) {
    Cell& cell = lane_.cells[cells_written_ % Lane::cell_count];
    copy_short(cell.body.data(), body);
    cell.label = {kind, static_cast<std::uint32_t>(bytes)};
    cell.envelope = envelope;
    cell.stamp.store(Cell::stamp_of(first_count_ + cells_written_++), std::memory_order_release);
  }

  // The next message is probably as long, and its lines can be fetched while this one travels.
  void expect_payload(std::size_t bytes) const {
    if (fits(bytes)) {
      const std::byte* next = payload_.place_of(bytes);
      for (std::size_t offset = 0; offset < bytes; offset += cache_line) {
        prefetch_for_writing(next + offset);
      }
    }
  }

  void copy_bulk(Bytes place, ConstBytes payload);
  void catch_up_with_reader();

  Lane& lane_;
  PayloadCursor payload_;
  std::uint64_t first_count_;
  std::uint64_t cells_written_ = 0;
  std::uint64_t reserved_ = 0;
  std::uint64_t bulk_cells_ = 0;
  // What the reader had published when it was last asked.
  std::uint64_t cells_read_ = 0;
  std::uint64_t payload_released_ = 0;
  bool swamped_ = false;
  bool reader_is_far_ = false;
};

class LaneReader {
 public:
  LaneReader(LaneMemory memory, std::uint64_t first_count)
      : lane_(*memory.lane), payload_(memory.ring), first_count_(first_count) {}

  const Failures& failures() const { return lane_.failures; }
  ControlQueue& board() const { return lane_.board; }
  bool writer_is_far() const { return distance_.far(); }

  // Null until the next cell has been written.
  const Cell* peek() const {
    const Cell& cell = lane_.cells[cells_read_ % Lane::cell_count];
    return cell.stamp.load(std::memory_order_acquire) == Cell::stamp_of(first_count_ + cells_read_)
               ? &cell
               : nullptr;
  }
  void pop() { lane_.cells_read.store(++cells_read_, std::memory_order_release); }

  std::size_t payload_capacity() const { return payload_.capacity(); }
  std::uint64_t payload_position() const { return payload_.position(); }
  const std::byte* peek_payload(std::size_t bytes) const { return payload_.place_of(bytes); }
  ConstBytes take_payload(std::size_t bytes) {
    if (bytes >= bulk_bytes) {
      note_bulk();
    }
    return {payload_.advance(bytes), bytes};
  }
  void release_payload_before(std::uint64_t position) {
    lane_.payload_released.store(position, std::memory_order_release);
  }

  // Whether the writer may be out of room while the bytes from `position` on are not released.
  bool would_block_writer(std::uint64_t position) const {
    const std::uint64_t furthest =
        std::max(payload_.end_of(1), payload_.end_of(longest_unasked(payload_.capacity())));
    return furthest - position > payload_.capacity();
  }

  void set_swamped(bool swamped) { lane_.swamped.store(swamped, std::memory_order_relaxed); }
  void note_bulk();

 private:
  Lane& lane_;
  PayloadCursor payload_;
  std::uint64_t first_count_;
  std::uint64_t cells_read_ = 0;
  std::uint64_t bulk_cells_ = 0;
  DistanceGauge distance_;
};

}  // namespace stretto::shm
