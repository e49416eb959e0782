#pragma once

#include "component/team.h"
#include "components/tl/cuda/ep/internode/relay_map_builder.h"
#include "components/tl/cuda/runtime/device.h"

namespace stretto::gpu {

// This rank's RelayMap, with its tables in GPU memory. Make it with the device's context entered.
class DeviceRelayMap : NonMovable {
 public:
  DeviceRelayMap(const Team& team, const Grouping& nodes, Device& device)
      : memory_(device.take_memory(sizeof(RelayTables))) {
    RelayTables tables{};
    relay_map_ = RelayMapBuilder(nodes, team.size()).build_for(team.rank(), tables);
    for (std::uint32_t queue = 0; queue < relay_map_.queues(); ++queue) {
      peers_.push_back(relay_map_.endpoint(queue).peer);
    }
    check(cudaMemcpyAsync(memory_.get(), &tables, sizeof tables, cudaMemcpyHostToDevice,
                          device.side_stream()),
          "copying the map of relays");
    check(cudaStreamSynchronize(device.side_stream()), "copying the map of relays");
    relay_map_.tables = reinterpret_cast<const RelayTables*>(memory_.get());
  }

  const RelayMap& on_device() const { return relay_map_; }
  // The rank at the other end of each queue.
  const std::vector<Rank>& peers() const { return peers_; }

 private:
  DeviceMemory::Allocation memory_;
  RelayMap relay_map_{};
  std::vector<Rank> peers_;
};

}  // namespace stretto::gpu
