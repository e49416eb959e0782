#pragma once

#include "components/cuda/virtual_memory.h"
#include "components/tl/cuda/ep/internode/device_relay_map.h"
#include "components/tl/cuda/ep/internode/params.h"
#include "proxy/channels.h"

namespace stretto::gpu {

// A rank's queues to the other nodes: their chunks, and the proxy channels that carry those. Use
// and destroy it with the device's context entered.
class Network : NonMovable {
 public:
  Network(Team& team, const Settings& settings, const Logger& log);

  // All ranks run it, and it throws on all or on none. A rank that cannot take part passes a null
  // device.
  Steps open(Device* device);

  // For a team that has taken ranks back, whether or not this rank has opened before. All addresses
  // stay. A rank that cannot take part is masked, and only there does it throw.
  Steps reopen(Device* device, Generation generation);

  bool masks() const { return masks_; }
  // The team's nodes, except that with masking each rank is one.
  const Grouping& nodes() const { return nodes_; }
  const RelayMap& relay_map() const { return queues_.relay_map; }
  std::uint32_t chunk_bytes() const { return queues_.chunk_bytes; }
  std::size_t queue_bytes() const { return queue_memory_bytes(relay_map(), chunk_bytes()); }
  QueueParams queue_params_for(InternodeState* state, std::uint32_t signature) const;
  proxy::Channels& channels() { return *channels_; }

 private:
  enum class Path : std::uint8_t { none, gpudirect, through_host, impossible };

  Steps open_channels(Device* device, Path path, const Generation* generation = nullptr);
  Path common_path(std::span<const Path> paths, const RankBits& admitted) const;
  void prepare(Device& device, Path path);
  void clear_state(Device& device) const;
  void mask_lost_queues(Device& device) const;
  void allocate_chunks(int ordinal, bool on_gpu);
  Steps run_trial(Device& device, const proxy::Channels& channels, Path path) const;
  bool has_open_call() const;

  Team& team_;
  const Settings& settings_;
  const Logger& log_;
  bool masks_;
  Path path_ = Path::none;  // Set once the channels have been open.
  Grouping nodes_;
  std::optional<DeviceRelayMap> relay_map_;
  QueueParams queues_{};
  std::unique_ptr<void, DestroyWith<cudaFreeHost>> pinned_chunks_;
  std::optional<AddressRange> gpu_chunks_;
  DeviceMemory::Allocation ring_usage_;
  DeviceMemory::Allocation masked_from_;
  DeviceMemory::Allocation open_rings_;
  std::optional<proxy::Channels> channels_;
};

}  // namespace stretto::gpu
