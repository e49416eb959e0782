#pragma once

#include "components/tl/cuda/ep/internode/network.h"
#include "components/tl/cuda/runtime/communicator.h"

namespace stretto::gpu {

// A rank's GPU resources for a team that spans nodes: a communicator for its own node, and the
// network to the others.
class InternodeCommunicator : NonMovable {
 public:
  InternodeCommunicator(Team& team, const Settings& settings, const Logger& log);

  // All ranks run it, and it throws on all or on none. A rank that cannot use its GPU passes a null
  // device. Advance it, and destroy the object, with the device's context entered.
  Steps connect(Device* device, IpcHandleExchange& ipc);

  // For a team that takes ranks back. The second also stands in for `connect`, and throws only on a
  // rank that cannot take part.
  void end_generation(IpcHandleExchange& ipc);
  Steps begin_generation(Device* device, IpcHandleExchange& ipc, Generation generation);

  GpuCommunicator& comm() { return *comm_; }
  Network& network() { return network_; }

  void lose(Rank rank);
  void report_faults();

 private:
  Steps agree_on_masking();
  Steps open_node(Device* device, IpcHandleExchange& ipc);
  Steps connect_ranks(Device* device, const Generation* generation);
  void report_departed_ranks();

  Team& team_;
  const Settings& settings_;
  const Logger& log_;
  Network network_;
  std::unique_ptr<Team> node_;
  std::optional<GpuCommunicator> comm_;
  std::optional<double> departed_since_;
};

}  // namespace stretto::gpu
