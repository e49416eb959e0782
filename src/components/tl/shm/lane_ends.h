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

class LaneWriter {
 public:
  LaneWriter(LaneMemory memory, std::uint64_t first_count)
      : lane_(*memory.lane), payload_(memory.ring), first_count_(first_count) {}

  Failures& failures() const { return lane_.failures; }
  bool reader_is_swamped() const { return swamped_; }

  // Whether a cell with that many bytes in the payload ring can be written now.
  bool has_room(std::size_t payload_bytes = 0) {
    if (!swamped_ && fits(payload_bytes)) [[likely]] {
      return true;
    }
    cells_read_ = lane_.cells_read.load(std::memory_order_acquire);
    payload_released_ = lane_.payload_released.load(std::memory_order_acquire);
    swamped_ = lane_.swamped.load(std::memory_order_relaxed);
    return fits(payload_bytes);
  }

  // Sets a cell aside for an answer that must not wait. Half of the cells always stay in use.
  bool reserve() {
    const bool granted = reserved_ < Lane::cell_count / 2 && has_room();
    reserved_ += granted ? 1 : 0;
    return granted;
  }
  void end_reservation() { --reserved_; }

  // There must be room. The payload goes first, so that the polled line is taken only once.
  void write(Cell::Kind kind, const Envelope& envelope, ConstBytes body, ConstBytes payload = {}) {
    if (!payload.empty()) {
      std::memcpy(payload_.advance(payload.size()), payload.data(), payload.size());
    }
    Cell& cell = lane_.cells[cells_written_ % Lane::cell_count];
    copy(cell.body, body);
    cell.kind = kind;
    cell.bytes = payload.empty() ? body.size() : payload.size();
    cell.envelope = envelope;
    cell.stamp.store(Cell::stamp_of(first_count_ + cells_written_++), std::memory_order_release);
  }

 private:
  bool fits(std::size_t payload_bytes) const {
    return cells_written_ + reserved_ - cells_read_ < Lane::cell_count &&
           payload_.end_of(payload_bytes) - payload_released_ <= payload_.capacity();
  }

  Lane& lane_;
  PayloadCursor payload_;
  std::uint64_t first_count_;
  std::uint64_t cells_written_ = 0;
  std::uint64_t reserved_ = 0;
  // What the reader had published when it was last asked.
  std::uint64_t cells_read_ = 0;
  std::uint64_t payload_released_ = 0;
  bool swamped_ = false;
};

class LaneReader {
 public:
  LaneReader(LaneMemory memory, std::uint64_t first_count)
      : lane_(*memory.lane), payload_(memory.ring), first_count_(first_count) {}

  const Failures& failures() const { return lane_.failures; }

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
  ConstBytes take_payload(std::size_t bytes) { return {payload_.advance(bytes), bytes}; }
  void release_payload_before(std::uint64_t position) {
    lane_.payload_released.store(position, std::memory_order_release);
  }

  void set_swamped(bool swamped) { lane_.swamped.store(swamped, std::memory_order_relaxed); }

 private:
  Lane& lane_;
  PayloadCursor payload_;
  std::uint64_t first_count_;
  std::uint64_t cells_read_ = 0;
};

}  // namespace stretto::shm
