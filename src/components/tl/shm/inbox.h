// A context's shared file: a table of its lanes, and then a lane from each local peer that it has
// met.
#pragma once

#include "base/descriptor.h"
#include "components/tl/shm/lane_ends.h"

namespace stretto::shm {

// What a peer needs in order to write to an inbox.
struct InboxAddress {
  std::int32_t file;
  std::uint32_t ring_bytes;  // Of the lanes that its owner writes. Zero leaves it to ShmWire.
  std::uint64_t file_identity;
  std::uint64_t first_count;
  std::uint64_t id_address;  // Where the owner keeps its Peer::id, for probing its memory.
};

// An inbox with no lanes. It grows with each.
Descriptor create_inbox();
Descriptor open_inbox(const Peer& owner, const InboxAddress& address);

// One end's view of a lane. It stays valid after the process at the other end has exited.
class MappedLane {
 public:
  // Both ends call it, in any order. The first adds the lane to the inbox, with its `ring_bytes`.
  MappedLane(const Descriptor& inbox, std::uint64_t sender_id, std::size_t ring_bytes);

  LaneMemory memory() const;

 private:
  Mapping memory_;
};

}  // namespace stretto::shm
