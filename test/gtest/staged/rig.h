// Ranks with a device, which is simulated where there is no GPU.
#pragma once

#include "algorithms/harness/run_case.h"
#include "staged/device.h"
#include "support/processes.h"

namespace stretto::test {

// One rank of a test, with the whole of its device.
struct DeviceRank : StreamRank {
  Device& device;

  void oob_barrier() const { member.oob_barrier(); }
};

// Runs `body` on a process for each label of `node_map`. In `settings`, "GPU" stands for the name
// of the device's own transport.
void on_devices(const std::string& node_map, const Settings& settings,
                const std::function<void(const DeviceRank&)>& body);
// Runs `body` as one of those ranks.
void with_device(const ucc_oob_coll_t& oob, const std::string& node_map, const Settings& settings,
                 const std::function<void(const DeviceRank&)>& body);

}  // namespace stretto::test
