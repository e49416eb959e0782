#pragma once

#include "component/team.h"
#include "components/tl/mlx5/node_leader.h"
#include "components/tl/mlx5/registration_cache.h"

namespace stretto::mlx5 {

// One rank's side of its node's alltoalls: it posts its buffers to the control block, and waits for
// the leader. The buffers are in the rank order of NodeLayout.
class NodeCoordinator : NonMovable {
 public:
  // `leader` is null on all but the node's first rank.
  NodeCoordinator(Team& team, const Grouping& nodes, const Settings& settings,
                  const ProtectionDomain& pd, const Descriptor& control_block, NodeLeader* leader,
                  CallerMemory& memory);

  RegistrationCache& registrations() { return registrations_; }

  // Assigns the next sequence number. All ranks must number their calls in the same order.
  CallId next_call_id(std::uint32_t signature);
  Steps alltoall(const CallId& call_id, const Plan& plan, const RankBuffers& buffers);

  // Waits for the control message that names a failed rank and fails the team. NICs report errors
  // earlier, since a rank that dies or fails deregisters its memory, and a leader stops its queues.
  Steps await_cause(const CallId& call_id);
  // Fails the current and every later alltoall of the node. Once it returns, the NIC no longer
  // accesses this rank's buffers, whatever other ranks do.
  void abandon(const Error& cause) noexcept;
  void list_awaited(const CallId& call_id, std::vector<Rank>& ranks) const;

 private:
  Steps lead(const CallId& call_id, const Plan& plan);
  void check_local_ranks(const CallId& call_id, double& next_check);

  Team& team_;
  const Grouping& nodes_;
  std::span<const Rank> members_;
  Rank local_;  // This rank's index in the node.
  double error_delay_seconds_;
  NodeLeader* leader_;
  ControlBlock control_block_;
  RegistrationCache registrations_;
  std::vector<std::uint64_t> completed_epochs_;  // The latest completed epoch of each slot.
  std::uint64_t next_sequence_ = 0;
  bool abandoned_ = false;
  bool has_seen_an_exit_ = false;
};

}  // namespace stretto::mlx5
