#pragma once

#include <string>

#include "base/descriptor.h"
#include "components/tl/mlx5/plan.h"
#include "components/tl/mlx5/settings.h"
#include "components/tl/mlx5/verbs.h"

namespace stretto::mlx5 {

// Looks at the list of devices, and opens none.
bool machine_has_nic();

// An open device and a protection domain. The ranks of a node share one, so that a key made by any
// of them is valid on the leader's queues.
class Domain {
 public:
  explicit Domain(Owned<ibv_context> context);
  // Joins another process's domain, given a copy of its `descriptor` and its `handle`.
  Domain(const Descriptor& descriptor, std::uint32_t handle);

  ibv_context* context() const { return context_.get(); }
  ibv_pd* get() const { return domain_.get(); }
  int descriptor() const { return context_->cmd_fd; }
  std::uint32_t handle() const { return domain_->handle; }

 private:
  Owned<ibv_context> context_;
  Owned<ibv_pd> domain_;
};

// Nodes exchange it as bytes.
struct Port {
  ibv_gid gid{};
  std::uint16_t lid = 0;
  std::uint8_t number = 0;
  std::uint8_t gid_index = 0;
  bool needs_gid = false;
  ibv_mtu mtu = IBV_MTU_256;
};

struct Capabilities {
  TransposeLimits transpose;
  bool wait_on_data = false;
  bool gpu_memory = false;
  std::size_t device_memory_bytes = 0;
  std::size_t key_entries = 0;
};

// The NIC as a node's leader has it.
struct Device {
  // Takes a NIC that the settings allow and that has an active port, one near `cpu` if it can.
  static Device open(const Settings& settings, unsigned cpu);

  std::string name;  // Such as "mlx5_0:1".
  Domain domain;
  Port port;
  Capabilities capabilities;
};

}  // namespace stretto::mlx5
