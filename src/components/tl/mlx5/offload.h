#pragma once

#include "components/tl/mlx5/node.h"

namespace stretto::mlx5 {

// What the NICs of all a team's nodes can do.
struct Abilities {
  void narrow(const Abilities& other);

  TransposeLimits transpose{~0U, ~0U, ~0U, ~0U};
  ibv_mtu mtu = IBV_MTU_4096;
  bool gpu_memory = true;
};

// All that one rank holds for one team. Only a leader has a device, and only the others import it.
struct Offload : NonMovable {
  Offload(const Grouping& nodes, MappedRanges& mapped);

  // Gives up for good. A dead leader's queues would go on answering probes for as long as any rank
  // held its device open.
  void abandon(const Error& cause) noexcept {
    node->abandon(cause);
    imported.reset();
  }

  MappedRanges& mapped;
  Geometry geometry;
  // Team ranks in the order of `geometry`. Empty if that is their own order.
  std::vector<Rank> packed_order;
  Abilities abilities;
  std::optional<Device> device;
  std::optional<Domain> imported;
  std::optional<Leader> leader;
  std::optional<Node> node;
  bool tested = false;
};

// Fills in `offload` and tests it. All ranks of `team` run this. If any fails, all stop together,
// and the lowest that failed throws: that is its vote against the transport, and the one message.
Steps set_up(Team& team, const Settings& settings, Offload& offload);

}  // namespace stretto::mlx5
