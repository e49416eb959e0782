// A context's shared file: a list of its senders, and then a lane from each.
#pragma once

#include "base/descriptor.h"
#include "components/tl/shm/lane_ends.h"

namespace stretto::shm {

// What a peer needs in order to write to an inbox.
struct InboxAddress {
  std::int32_t file;
  std::uint64_t first_count;
  std::uint64_t id_address;  // Where the owner keeps its Peer::id, for probing its memory.
};

class Inbox {
 public:
  Inbox();

  int file() const { return file_.get(); }

  // The lane that the sender has claimed. Null until it has.
  LaneMemory lane_from(std::uint64_t sender_id) const;

 private:
  Descriptor file_;
  Mapping memory_;
};

// This context's lane in a peer's inbox. It stays valid after the peer has exited.
class ClaimedLane {
 public:
  ClaimedLane(const Peer& owner, const InboxAddress& address, std::uint64_t own_id,
              std::size_t ring_bytes);

  LaneMemory memory() const;

 private:
  Mapping memory_;
};

}  // namespace stretto::shm
