#include "components/tl/shm/segment.h"

#include <sys/mman.h>

#include <bit>

namespace stretto::shm {
namespace {

// A multiple of every page size, so that a queue can be mapped alone.
constexpr std::size_t section_bytes = 64 * kib;

// The queues are in the order of their entries. An entry is the sender's id, with the logarithm of
// the ring's size in the lowest bits, so that one compare-and-swap adds a queue.
using QueueTable = std::array<std::atomic<std::uint64_t>, section_bytes / sizeof(std::uint64_t)>;
constexpr std::uint64_t size_bits = 63;
static_assert(sizeof(ShmQueue) <= section_bytes);

}  // namespace

Descriptor create_segment() { return Descriptor::anonymous_file("stretto-queues", section_bytes); }

Descriptor open_segment(const Peer& owner, const SegmentAddress& address) {
  Descriptor file = Descriptor::of_process(owner.location.pid, address.file);
  // The number may stand for one of the program's own files by now.
  if (file.identity() != address.file_identity) {
    fail(UCC_ERR_NO_RESOURCE, "it has destroyed its context");
  }
  return file;
}

MappedQueue::MappedQueue(const Descriptor& segment, std::uint64_t sender_id,
                         std::size_t ring_bytes) {
  const Mapping first_section(segment, 0, section_bytes);
  auto& table = *reinterpret_cast<QueueTable*>(first_section.bytes().data());
  const std::uint64_t wanted = (sender_id & ~size_bits) | std::countr_zero(ring_bytes);
  std::size_t offset = section_bytes;
  for (std::atomic<std::uint64_t>& slot : table) {
    std::uint64_t entry = 0;
    if (slot.compare_exchange_strong(entry, wanted)) {
      entry = wanted;
    }
    const std::size_t queue_bytes = section_bytes + (std::size_t{1} << (entry & size_bits));
    if ((entry ^ sender_id) <= size_bits) {
      segment.grow_to(offset + queue_bytes);
      memory_ = Mapping(segment, offset, queue_bytes);
      return;
    }
    offset += queue_bytes;
  }
  fail(UCC_ERR_NO_RESOURCE, "a context can meet at most {} peers on its node", table.size());
}

void MappedQueue::free_ring() const {
  const Bytes ring = memory().ring;
  madvise(ring.data(), ring.size(), MADV_REMOVE);
}

QueueMemory MappedQueue::memory() const {
  return {reinterpret_cast<ShmQueue*>(memory_.bytes().data()),
          memory_.bytes().subspan(section_bytes)};
}

}  // namespace stretto::shm
