#pragma once

#include "components/tl/mlx5/leader.h"
#include "components/tl/mlx5/registrations.h"

namespace stretto::mlx5 {

// One rank's share in its node's alltoalls. Its buffers are in the order of Geometry.
class Node : NonMovable {
 public:
  // `leader` is null on all but the node's first rank.
  Node(Team& team, const Settings& settings, const Domain& domain, const Descriptor& board,
       Leader* leader, MappedRanges& mapped);

  Registrations& registrations() { return registrations_; }

  // Ranks must take their turns in the same order.
  Turn take_turn(std::uint32_t stamp);
  Steps alltoall(const Turn& turn, const Plan& plan, const Buffers& buffers);

  // A rank that dies or gives up takes its memory from the NIC, and a leader stops its queues. NICs
  // report that before the news says who it was, so this waits for the news to fail the team.
  Steps await_cause(const Turn& turn);
  // Fails this and every later alltoall of the node. Once it returns, the NIC no longer touches
  // this rank's buffers, whatever other ranks do.
  void abandon(const Error& cause) noexcept;
  void list_awaited(const Turn& turn, std::vector<Rank>& ranks) const;

 private:
  Steps lead(const Turn& turn, const Plan& plan);
  void watch_neighbours(const Turn& turn, double& next_check);

  Team& team_;
  std::span<const Rank> members_;
  Rank local_;
  double error_delay_seconds_;
  Leader* leader_;
  Board board_;
  Registrations registrations_;
  std::vector<std::uint64_t> ended_rounds_;  // By slot.
  std::uint64_t next_ticket_ = 0;
  bool abandoned_ = false;
  bool has_seen_an_exit_ = false;
};

}  // namespace stretto::mlx5
