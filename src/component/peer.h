#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/types.h"
#include "topo/location.h"

namespace stretto {

// Another context, or this one, as its address describes it.
struct STRETTO_EXPORT Peer {
  // The peer's TransportContext::address, unaligned, or nullopt if the peer lacks that transport.
  std::optional<ConstBytes> address(std::string_view transport) const;

  // Such as "node07, pid 4242".
  std::string describe() const;

  std::uint64_t id = 0;  // Random, and the same wherever this context is known.
  // Counts from zero in the order this context met its peers, itself first. One context may have
  // several Peer objects, all with one index, so transports keep their state by index. Zero also
  // marks the placeholders for the ranks that a restarted process has yet to meet.
  std::uint32_t index = 0;
  bool oversubscribed = false;  // Its cores are shared by more ranks than there are cores.
  Rank ranks_on_machine = 1;    // Among the ranks of its address exchange, itself included.
  Location location;
  Bytes addresses;  // A section for each transport.
};

}  // namespace stretto
