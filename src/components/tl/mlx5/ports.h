// Finds a node's ports, and ranks them. It reads sysfs, and opens no device.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "components/tl/mlx5/settings.h"
#include "components/tl/mlx5/verbs.h"

namespace stretto::mlx5 {

// The machine's mlx5 devices, which stay valid as long as the list.
struct NicList {
  NicList();

  Owned<ibv_device*> list;
  std::vector<ibv_device*> nics;
};

// An active port that the settings allow.
struct PortChoice {
  // Such as "mlx5_0:1".
  std::string name() const;
  // Less is better. Management ports are slow, and of either kind: HGX B200 boards reach their
  // NVSwitches by InfiniBand. At one rate, the Ethernet port is usually the one for storage.
  auto grade() const { return std::tuple(-gbps, !is_infiniband); }
  auto rank() const { return std::tuple(grade(), !is_near); }

  std::string nic;
  std::uint8_t number = 0;
  bool is_infiniband = false;
  double gbps = 0;
  bool is_near = false;  // Local to a CPU on which this thread may run.
};

// The best come first. It fails if there is none.
std::vector<PortChoice> usable_ports(const Settings& settings);

}  // namespace stretto::mlx5
