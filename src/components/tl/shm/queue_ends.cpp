#include "components/tl/shm/queue_ends.h"

#include <sys/mman.h>

namespace stretto::shm {
namespace {

constexpr std::uint64_t bulk_cells_per_sample = 8;

// Bulk payloads will reach every page, and one call is far cheaper than a fault for each.
void fault_in(Bytes ring) { madvise(ring.data(), ring.size(), MADV_POPULATE_WRITE); }

}  // namespace

void QueueWriter::copy_bulk(Bytes place, ConstBytes payload) {
  on_bulk_transfer();
  reader_is_distant_ ? copy_past_caches(place, payload) : copy(place, payload);
}

void QueueWriter::refresh_reader_state() {
  cells_read_ = queue_.cells_read.load(std::memory_order_acquire);
  payload_released_ = queue_.payload_released.load(std::memory_order_acquire);
  eager_paused_ = queue_.eager_paused.load(std::memory_order_relaxed);
  reader_is_distant_ = queue_.reader_is_distant.load(std::memory_order_relaxed);
}

void QueueWriter::on_bulk_transfer() {
  if (bulk_cells_ == 0) {
    fault_in(payload_.ring());
  }
  if (bulk_cells_++ % bulk_cells_per_sample == 0) {
    queue_.probe.count.store(bulk_cells_, std::memory_order_relaxed);
    refresh_reader_state();
  }
}

void QueueReader::on_bulk_transfer() {
  if (bulk_cells_ == 0) {
    fault_in(payload_.ring());
  }
  if (bulk_cells_++ % bulk_cells_per_sample == 0) {
    distance_.sample(queue_.probe);
    queue_.reader_is_distant.store(distance_.is_distant(), std::memory_order_relaxed);
  }
}

}  // namespace stretto::shm
