#include "components/tl/shm/lane_ends.h"

#include <sys/mman.h>

namespace stretto::shm {
namespace {

constexpr std::uint64_t bulk_cells_per_sample = 8;

// Bulk payloads will reach every page, and one call is far cheaper than a fault for each.
void fault_in(Bytes ring) { madvise(ring.data(), ring.size(), MADV_POPULATE_WRITE); }

}  // namespace

void LaneWriter::copy_bulk(Bytes place, ConstBytes payload) {
  note_bulk();
  reader_is_far_ ? copy_past_caches(place, payload) : copy(place, payload);
}

void LaneWriter::catch_up_with_reader() {
  cells_read_ = lane_.cells_read.load(std::memory_order_acquire);
  payload_released_ = lane_.payload_released.load(std::memory_order_acquire);
  swamped_ = lane_.swamped.load(std::memory_order_relaxed);
  reader_is_far_ = lane_.reader_is_far.load(std::memory_order_relaxed);
}

void LaneWriter::note_bulk() {
  if (bulk_cells_ == 0) {
    fault_in(payload_.ring());
  }
  if (bulk_cells_++ % bulk_cells_per_sample == 0) {
    lane_.beacon.count.store(bulk_cells_, std::memory_order_relaxed);
    catch_up_with_reader();
  }
}

void LaneReader::note_bulk() {
  if (bulk_cells_ == 0) {
    fault_in(payload_.ring());
  }
  if (bulk_cells_++ % bulk_cells_per_sample == 0) {
    distance_.sample(lane_.beacon);
    lane_.reader_is_far.store(distance_.far(), std::memory_order_relaxed);
  }
}

}  // namespace stretto::shm
