#include "components/tl/shm/inbox.h"

#include "components/tl/shm/limits.h"

namespace stretto::shm {
namespace {

// The file is this long from the start. Only the pages that are touched take memory.
constexpr std::size_t most_senders = 1023;

// A multiple of every page size, so that a lane can be mapped alone.
constexpr std::size_t section_bytes = 64 * kib;

struct Senders {
  std::atomic<std::uint64_t> count;
  std::array<std::atomic<std::uint64_t>, most_senders> ids;
};
static_assert(sizeof(Senders) <= section_bytes && sizeof(Lane) <= section_bytes);

Senders& senders_in(const Mapping& memory) {
  return *reinterpret_cast<Senders*>(memory.bytes().data());
}

std::size_t lane_offset(std::size_t number) {
  return section_bytes + number * (section_bytes + largest_ring);
}

LaneMemory lane_in(Bytes bytes) {
  auto* lane = reinterpret_cast<Lane*>(bytes.data());
  return {lane, bytes.subspan(section_bytes, lane->ring_bytes)};
}

}  // namespace

Inbox::Inbox()
    : file_(Descriptor::anonymous_file("stretto-inbox", lane_offset(most_senders))),
      memory_(file_, 0, lane_offset(most_senders)) {}

LaneMemory Inbox::lane_from(std::uint64_t sender_id) const {
  const auto& ids = senders_in(memory_).ids;
  const std::size_t claimed = std::min<std::size_t>(senders_in(memory_).count, most_senders);
  const std::size_t number = std::find(ids.begin(), ids.begin() + claimed, sender_id) - ids.begin();
  return number == claimed ? LaneMemory() : lane_in(memory_.bytes().subspan(lane_offset(number)));
}

ClaimedLane::ClaimedLane(const Peer& owner, const InboxAddress& address, std::uint64_t own_id,
                         std::size_t ring_bytes) {
  const Descriptor file = Descriptor::of_process(owner.location.pid, address.file);
  const Mapping list(file, 0, section_bytes);
  const std::size_t number = senders_in(list).count++;
  if (number >= most_senders) {
    fail(UCC_ERR_NO_RESOURCE, "a context can have at most {} peers on its node", most_senders);
  }
  memory_ = Mapping(file, lane_offset(number), section_bytes + ring_bytes);
  memory().lane->ring_bytes = ring_bytes;
  senders_in(list).ids[number] = own_id;
}

LaneMemory ClaimedLane::memory() const { return lane_in(memory_.bytes()); }

}  // namespace stretto::shm
