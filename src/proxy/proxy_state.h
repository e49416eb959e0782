// The state that the parts of one rank's proxy share.
#pragma once

#include <atomic>
#include <vector>

#include "base/error.h"
#include "proxy/channels.h"
#include "proxy/control_block.h"

namespace stretto::proxy {

// A buffer that the user registered with the channels.
struct Region {
  Bytes bytes;
  MemoryKind kind;
  bool is_reached_by_nics = false;  // Only for device memory.
};

// A statistics counter. Only the proxy adds to it, and any thread may read it.
class Counter {
 public:
  void add(std::uint64_t amount) { total_.store(total() + amount, std::memory_order_relaxed); }
  std::uint64_t total() const { return total_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> total_ = 0;
};

// The fields of stretto_channels_counters_t.
struct Counters {
  Counter commands, copied_bytes, sent_bytes, received_bytes, staged_bytes, sleeps;
};

// The event that a peer has closed its channels or, with an `error`, is unreachable.
struct Disconnect {
  Rank peer;
  std::optional<std::string> error = {};
};

// One rank's control block, device, regions and counters, which the proxy and its routes share.
struct ProxyState : NonMovable {
  ProxyState(Team& team, ControlBlock control_block)
      : team(team), control_block(std::move(control_block)) {}

  std::byte* address(std::uint32_t region, Word offset) const {
    return regions[region].bytes.data() + offset;
  }

  Team& team;  // The proxy uses only its failure state and its constant fields.
  ControlBlock control_block;
  Mapping staging;
  std::unique_ptr<Device> device;  // Pins the two members above, so it is destroyed first.
  fifo::Handle handle{};           // As the device's threads see it.
  std::vector<Region> regions;
  bool is_in_place = false;  // No payload is staged.
  bool needs_rdma = false;
  std::vector<std::uint64_t> region_sizes;  // Of all ranks, by rank and then by region.
  std::vector<Disconnect> disconnects;      // Routes add them, and the proxy handles them.
  std::optional<Rank> stalled_by;  // The peer of a command for which its route has no room.
  Counters counters;
};

// Checks the options, and sets up what needs no other rank.
std::unique_ptr<ProxyState> create_proxy_state(Team& team, const Options& options);
// Fills in `handle`. It comes last, since undoing it waits for a GPU's kernels.
void share_with_device(ProxyState& state, const Options& options);
// Makes the FIFO and the signals of a stopped proxy as new, at the same addresses.
void start_over(ProxyState& state);

}  // namespace stretto::proxy
