// A context's shared-memory segment: a table of queues, followed by one receive queue for each
// local peer.
#pragma once

#include "base/descriptor.h"
#include "components/tl/shm/queue_ends.h"

namespace stretto::shm {

// What a peer needs in order to map a context's segment.
struct SegmentAddress {
  std::int32_t file;
  std::uint32_t ring_bytes;  // Ring size of the queues that the owner writes. Zero is automatic.
  std::uint64_t file_identity;
  // The sequence number of the first cell of each queue that the owner reads.
  std::uint64_t first_count;
  std::uint64_t id_address;  // Where the owner keeps its Peer::id, for probing its memory.
};

// Creates a segment with no queues. It grows as they are added.
Descriptor create_segment();
Descriptor open_segment(const Peer& owner, const SegmentAddress& address);

// One process's mapping of a queue. It stays valid after the other process has exited.
class MappedQueue {
 public:
  // Both ends construct one, in any order. The first to do so adds the queue to the segment, and
  // its `ring_bytes` applies.
  MappedQueue(const Descriptor& segment, std::uint64_t sender_id, std::size_t ring_bytes);

  QueueMemory memory() const;
  // Gives the ring's pages back to the system. It then reads as zeros.
  void free_ring() const;

 private:
  Mapping memory_;
};

}  // namespace stretto::shm
