#pragma once

#include <map>
#include <set>

#include "component/peer.h"
#include "components/tl/mlx5/nic.h"
#include "components/tl/mlx5/registration_cache.h"

namespace stretto::mlx5 {

// What all teams of a context share, so that only the first pays for it.
class ContextResources : NonMovable {
 public:
  ContextResources(const Context& context, Settings settings)
      : settings(std::move(settings)), memory(context) {}

  // Opens and tests a NIC, unless one has passed before. One that fails is closed again.
  Steps open_nic();
  Nic& nic() { return nic_.value(); }
  // The device that `leader` has opened, of which `descriptor` is a copy.
  std::shared_ptr<DeviceContext> import(const Peer& leader, const Descriptor& descriptor);
  // A dead leader's queues keep answering probes for as long as any rank holds its device open.
  void drop_dead_leaders() noexcept;

  const Settings settings;
  CallerMemory memory;
  // Empty until a team has looked, and if there is none. The first team spreads a node's ranks over
  // the best ones, and a rank keeps its port from then on.
  std::vector<PortChoice> ports;
  std::optional<std::uint32_t> own_port;
  bool all_nics_have_failed = false;
  std::set<std::uint64_t> passed_tests;  // Hashes of what the teams' alltoalls have tested.

 private:
  struct Import {
    pid_t leader;
    std::shared_ptr<DeviceContext> context;
  };

  std::optional<Nic> nic_;
  // By the leader's id. Each import takes a doorbell page that only the last close frees.
  std::map<std::uint64_t, Import> imports_;
};

}  // namespace stretto::mlx5
