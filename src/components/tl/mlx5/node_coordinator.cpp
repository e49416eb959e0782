#include "components/tl/mlx5/node_coordinator.h"

#include "base/clock.h"
#include "base/process.h"
#include "component/context.h"

namespace stretto::mlx5 {
namespace {

constexpr double seconds_between_checks = 0.05;

}  // namespace

NodeCoordinator::NodeCoordinator(Team& team, const Grouping& nodes, const Settings& settings,
                                 const ProtectionDomain& pd, const Descriptor& control_block,
                                 NodeLeader* leader, CallerMemory& memory)
    : team_(team),
      nodes_(nodes),
      members_(nodes.members(nodes.group_of(team.rank()))),
      local_(nodes.index_in_group(team.rank())),
      error_delay_seconds_(settings.error_delay_seconds),
      leader_(leader),
      control_block_(control_block, settings.slots, static_cast<Rank>(members_.size())),
      registrations_(pd, settings.cached_registrations, memory),
      completed_epochs_(settings.slots) {}

CallId NodeCoordinator::next_call_id(std::uint32_t signature) {
  const std::uint64_t sequence = next_sequence_++;
  return {sequence, sequence % completed_epochs_.size(), sequence / completed_epochs_.size() + 1,
          signature};
}

Steps NodeCoordinator::alltoall(const CallId& call_id, const Plan& plan,
                                const RankBuffers& buffers) {
  co_await Until(
      [&] { return control_block_.check(), completed_epochs_[call_id.slot] == call_id.epoch - 1; });
  control_block_.post(call_id, local_, buffers);
  Steps leading = leader_ != nullptr ? lead(call_id, plan) : Steps();
  double next_check = now() + seconds_between_checks;
  co_await Until([&] {
    // An alltoall that finished before a failure has succeeded.
    if (!control_block_.is_finished(call_id)) {
      control_block_.check();
      // A halted leader has no queues, and another rank may still be writing the error.
      if (!abandoned_) {
        leading.advance();
      }
    }
    check_local_ranks(call_id, next_check);
    return control_block_.is_finished(call_id);
  });
  completed_epochs_[call_id.slot] = call_id.epoch;
}

Steps NodeCoordinator::lead(const CallId& call_id, const Plan& plan) {
  for (Rank local = 0; local < members_.size(); ++local) {
    co_await Until([&] { return control_block_.has_posted(call_id, local); });
    if (control_block_.entries(call_id)[local].signature != call_id.signature) {
      fail(UCC_ERR_INVALID_PARAM, "{} and {} made calls that differ", team_.describe(members_[0]),
           team_.describe(members_[local]));
    }
  }
  co_await leader_->exchange(call_id, plan, control_block_.entries(call_id));
  control_block_.finish(call_id);
}

Steps NodeCoordinator::await_cause(const CallId& call_id) {
  const double deadline = now() + error_delay_seconds_;
  double next_check = 0;
  co_await Until([&] { return check_local_ranks(call_id, next_check), now() >= deadline; });
}

// The leader checks the other ranks, and they check the leader. The watchdog ignores a rank that
// has exited cleanly.
void NodeCoordinator::check_local_ranks(const CallId& call_id, double& next_check) {
  if (now() < next_check) {
    return;
  }
  next_check = now() + seconds_between_checks;
  for (const Rank rank : leader_ != nullptr ? members_.subspan(1) : members_.first(1)) {
    if (!has_exited(team_.peer(rank).location.pid) || control_block_.is_finished(call_id)) {
      continue;
    }
    // It may have left because the team failed, so a fault check reads its control messages first.
    if (!std::exchange(has_seen_an_exit_, true)) {
      team_.context().check_faults_soon();
      return;
    }
    team_.lose(rank, "its process has exited");
    team_.check();
  }
}

void NodeCoordinator::abandon(const Error& cause) noexcept {
  if (std::exchange(abandoned_, true)) {
    return;
  }
  control_block_.report(cause);
  if (leader_ != nullptr) {
    leader_->halt();
  }
  registrations_.revoke();
}

void NodeCoordinator::list_awaited(const CallId& call_id, std::vector<Rank>& ranks) const {
  const std::size_t listed = ranks.size();
  for (Rank local = 0; local < members_.size(); ++local) {
    if (local != local_ && !control_block_.has_posted(call_id, local)) {
      ranks.push_back(members_[local]);
    }
  }
  if (ranks.size() != listed) {
    return;
  }
  if (leader_ == nullptr) {
    ranks.push_back(members_[0]);
    return;
  }
  for (Rank node = 0; node < nodes_.count(); ++node) {
    if (leader_->awaits(call_id, node)) {
      ranks.push_back(nodes_.members(node).front());
    }
  }
}

}  // namespace stretto::mlx5
