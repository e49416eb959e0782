#include "components/tl/mlx5/node.h"

#include "base/clock.h"
#include "base/process.h"
#include "core/context.h"

namespace stretto::mlx5 {
namespace {

constexpr double seconds_between_checks = 0.05;

}  // namespace

Node::Node(Team& team, const Settings& settings, const Domain& domain, const Descriptor& board,
           Leader* leader, MappedRanges& mapped)
    : team_(team),
      members_(team.nodes().members(team.nodes().group_of(team.rank()))),
      local_(team.nodes().index_in_group(team.rank())),
      error_delay_seconds_(settings.error_delay_seconds),
      leader_(leader),
      board_(board, settings.slots, static_cast<Rank>(members_.size())),
      registrations_(domain, settings.cached_registrations, mapped),
      ended_rounds_(settings.slots) {}

Turn Node::take_turn(std::uint32_t stamp) {
  const std::uint64_t ticket = next_ticket_++;
  return {ticket, ticket % ended_rounds_.size(), ticket / ended_rounds_.size() + 1, stamp};
}

Steps Node::alltoall(const Turn& turn, const Plan& plan, const Buffers& buffers) {
  co_await Until([&] { return board_.check(), ended_rounds_[turn.slot] == turn.round - 1; });
  board_.post(turn, local_, buffers);
  Steps leading = leader_ != nullptr ? lead(turn, plan) : Steps();
  double next_check = now() + seconds_between_checks;
  co_await Until([&] {
    // An alltoall that finished before a failure has succeeded.
    if (!board_.is_finished(turn)) {
      board_.check();
      leading.advance();
    }
    watch_neighbours(turn, next_check);
    return board_.is_finished(turn);
  });
  ended_rounds_[turn.slot] = turn.round;
}

Steps Node::lead(const Turn& turn, const Plan& plan) {
  for (Rank local = 0; local < members_.size(); ++local) {
    co_await Until([&] { return board_.has_posted(turn, local); });
    if (board_.postings(turn)[local].stamp != turn.stamp) {
      fail(UCC_ERR_INVALID_PARAM, "{} and {} made calls that differ", team_.describe(members_[0]),
           team_.describe(members_[local]));
    }
  }
  co_await leader_->exchange(turn, plan, board_.postings(turn));
  board_.finish(turn);
}

Steps Node::await_cause(const Turn& turn) {
  const double deadline = now() + error_delay_seconds_;
  double next_check = 0;
  co_await Until([&] { return watch_neighbours(turn, next_check), now() >= deadline; });
}

// The leader watches the other ranks, and they watch the leader. The core's own watch overlooks a
// rank that has left in good order.
void Node::watch_neighbours(const Turn& turn, double& next_check) {
  if (now() < next_check) {
    return;
  }
  next_check = now() + seconds_between_checks;
  for (const Rank rank : leader_ != nullptr ? members_.subspan(1) : members_.first(1)) {
    if (!has_exited(team_.peer(rank).location.pid) || board_.is_finished(turn)) {
      continue;
    }
    // It may have gone because the team had failed, so a patrol first reads what it said.
    if (!std::exchange(has_seen_an_exit_, true)) {
      team_.context().scheduler().alert();
      return;
    }
    team_.lose(rank, "its process has exited");
    team_.check();
  }
}

void Node::abandon(const Error& cause) noexcept {
  if (std::exchange(abandoned_, true)) {
    return;
  }
  board_.report(cause);
  if (leader_ != nullptr) {
    leader_->halt();
  }
  registrations_.revoke();
}

void Node::list_awaited(const Turn& turn, std::vector<Rank>& ranks) const {
  const std::size_t listed = ranks.size();
  for (Rank local = 0; local < members_.size(); ++local) {
    if (local != local_ && !board_.has_posted(turn, local)) {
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
  for (Rank node = 0; node < team_.nodes().count(); ++node) {
    if (leader_->awaits(turn, node)) {
      ranks.push_back(team_.nodes().members(node).front());
    }
  }
}

}  // namespace stretto::mlx5
