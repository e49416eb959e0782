#include "bootstrap/team_keys.h"

#include <algorithm>
#include <cmath>

#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"
#include "bootstrap/bootstrap.h"
#include "config/core_settings.h"
#include "core/team/team.h"

namespace stretto {
namespace {

constexpr std::uint64_t fan_out = 8;
constexpr double usual_patience_seconds = 5;

std::string describe_id(std::uint64_t id) {
  return id == TeamKeys::no_id ? "no id" : fmt::format("id {}", id);
}

// The same members in the address table's order. It is never formed, and serves only to name them.
std::unique_ptr<CoreTeam> in_table_order(const CoreTeam& team) {
  std::vector<const Peer*> members(team.size());
  for (Rank rank = 0; rank < team.size(); ++rank) {
    members[rank] = &team.peer(rank);
  }
  std::sort(members.begin(), members.end());
  const auto own = std::lower_bound(members.begin(), members.end(), &team.peer(team.rank()));
  const auto rank = static_cast<Rank>(own - members.begin());
  return std::make_unique<CoreTeam>(team.core_context(), team.address_table(), std::move(members),
                                    rank);
}

std::uint64_t hash_of_members(const CoreTeam& team) {
  std::uint64_t members = team.address_table()->key;
  for (Rank rank = 0; rank < team.size(); ++rank) {
    members = mix(members, team.peer(rank).id);
  }
  return members;
}

Rank leader_of(const CoreTeam& team) {
  Rank leader = 0;
  for (Rank rank = 1; rank < team.size(); ++rank) {
    leader = &team.peer(rank) < &team.peer(leader) ? rank : leader;
  }
  return leader;
}

// Without a key this rank gets no fault report of the team, so it must notice a silent node itself.
// Even a send waits for that node, if it is the first.
void monitor_awaited(const CoreTeam& relay, const Channel& channel) {
  std::vector<Rank> awaited;
  channel.list_awaited(awaited);
  for (const Rank rank : awaited) {
    if (relay.peer(rank).location.node != relay.core_context().self().location.node) {
      relay.core_context().fault_monitor().monitor(relay.peer(rank));
    }
  }
}

// Gives every rank the `terms` of rank 0.
Steps pass_down(CoreTeam& relay, Envelope envelope, TeamKeys::Terms& terms) {
  Channel channel = relay.service_channel(envelope);
  if (channel.rank() > 0) {
    const auto parent = static_cast<Rank>((channel.rank() - 1) / fan_out);
    channel.receive(parent, bytes_of(terms));
    monitor_awaited(relay, channel);
    co_await channel.wait();
  }
  const std::uint64_t first = channel.rank() * fan_out + 1;
  for (std::uint64_t child = first; child < first + fan_out && child < channel.size(); ++child) {
    channel.send(child, bytes_of(terms));
  }
  monitor_awaited(relay, channel);
  co_await channel.wait();
}

}  // namespace

// Threads, and MPI's nonblocking communicator calls, can begin teams any time apart.
TeamKeys::TeamKeys(const CoreContext& context)
    : log_(context.log()), patience_seconds_(context.config().get(settings::team_id_patience)) {
  if (lower(context.config().entry(settings::team_id_patience).value) == "auto") {
    const bool has_any_order = context.thread_safe() || context.caller().is_mpi();
    patience_seconds_ = has_any_order ? INFINITY : usual_patience_seconds;
  }
}

// A team that waits for its announcement.
struct TeamKeys::PendingTeam : NonMovable {
  PendingTeam(MemberList& list, CoreTeam& team, std::uint64_t caller_id)
      : list(list), team(team), caller_id(caller_id) {
    list.pending_teams.push_back(this);
  }
  ~PendingTeam() { std::erase(list.pending_teams, this); }

  MemberList& list;
  CoreTeam& team;
  std::uint64_t caller_id;
  double began_at = now();
  bool has_warned = false;
};

TeamKeys::TeamWithoutId::TeamWithoutId(TeamKeys& keys, const CoreTeam& team)
    : keys_(keys), members_(hash_of_members(team)) {
  std::vector<TeamWithoutId*>& others = keys.member_lists_[members_].without_id;
  for (TeamWithoutId* other : others) {
    if (other->thread_ != thread_) {
      has_race_ = other->has_race_ = true;
    }
  }
  others.push_back(this);
}

TeamKeys::TeamWithoutId::~TeamWithoutId() {
  std::erase(keys_.member_lists_.at(members_).without_id, this);
}

Steps TeamKeys::find_key(CoreTeam& team, Terms terms, std::uint64_t& key) {
  const std::uint64_t members = hash_of_members(team);
  const Rank leader = leader_of(team);
  MemberList& list = member_lists_[members];

  if (leader == team.rank()) {
    const Envelope envelope{members, list.rounds++};
    key = mix(members, envelope.sequence);
    const std::unique_ptr<CoreTeam> relay = in_table_order(team);
    co_await pass_down(*relay, envelope, terms);
    co_return;
  }

  PendingTeam pending(list, team, terms.caller_id);
  std::optional<Announcement> own;
  co_await Until([&] {
    while (true) {
      const bool is_idle = list.listening.advance();
      own = claim(pending);
      if (own || !is_idle) {
        return own.has_value();
      }
      list.listening = listen(list, in_table_order(team), members);
    }
  });
  key = mix(members, own->round);
  if (own->matching != terms.matching) {
    team.fail({UCC_ERR_INVALID_PARAM, fmt::format("{} and {} {}", team.describe(leader),
                                                  team.describe(team.rank()), orderings_differ)});
  }
}

Steps TeamKeys::listen(MemberList& list, std::unique_ptr<CoreTeam> team, std::uint64_t members) {
  // A parameter would last as long as the frame.
  const std::unique_ptr<CoreTeam> relay = std::move(team);
  const Envelope envelope{members, list.rounds++};
  Terms terms{};
  co_await pass_down(*relay, envelope, terms);
  list.unclaimed.push_back({envelope.sequence, terms.caller_id, terms.matching, now()});
}

bool TeamKeys::MemberList::has_pending_team(std::uint64_t id) const {
  return std::any_of(pending_teams.begin(), pending_teams.end(),
                     [&](const PendingTeam* one) { return one->caller_id == id; });
}

// Null if none has come, or if an older team has the same id.
const TeamKeys::Announcement* TeamKeys::MemberList::with_id_of(const PendingTeam& pending) const {
  const auto has_the_id = [&](const auto& one) { return one.caller_id == pending.caller_id; };
  const auto heard = std::find_if(unclaimed.begin(), unclaimed.end(), has_the_id);
  const PendingTeam* oldest =
      *std::find_if(pending_teams.begin(), pending_teams.end(),
                    [&](const PendingTeam* one) { return has_the_id(*one); });
  return heard != unclaimed.end() && oldest == &pending ? &*heard : nullptr;
}

// The clock runs only while the leader has a team that no team here has the id of.
const TeamKeys::Announcement* TeamKeys::give_up_when_due(PendingTeam& pending) const {
  const MemberList& list = pending.list;
  const auto left_over =
      std::find_if(list.unclaimed.begin(), list.unclaimed.end(),
                   [&](const Announcement& one) { return !list.has_pending_team(one.caller_id); });
  if (left_over == list.unclaimed.end()) {
    return nullptr;
  }
  const auto describe = [&] {
    return fmt::format(
        "a new team has {} on {}, and its leader has made one with {} instead. Give a team one id "
        "on all ranks. Or set UCC_TEAM_ID_PATIENCE to 0 if ids are process-local and teams are "
        "made in one order, or to inf if they are made in different orders and far apart",
        describe_id(pending.caller_id), pending.team.describe(pending.team.rank()),
        describe_id(left_over->caller_id));
  };
  const double waited = now() - std::max(left_over->heard_at, pending.began_at);
  if (waited >= patience_seconds_) {
    pending.team.fail({UCC_ERR_INVALID_PARAM, describe()});
    return &*left_over;
  }
  if (waited >= usual_patience_seconds && !std::exchange(pending.has_warned, true)) {
    log_.warn("still waiting: {}", describe());
  }
  return nullptr;
}

std::optional<TeamKeys::Announcement> TeamKeys::claim(PendingTeam& pending) const {
  MemberList& list = pending.list;
  const bool is_oldest = list.pending_teams.front() == &pending;
  const Announcement* own = nullptr;
  if (patience_seconds_ == 0) {
    own = is_oldest && !list.unclaimed.empty() ? list.unclaimed.data() : nullptr;
  } else if (own = list.with_id_of(pending); own == nullptr && is_oldest) {
    own = give_up_when_due(pending);
  }
  if (own == nullptr) {
    return std::nullopt;
  }
  const Announcement taken = *own;
  std::erase_if(list.unclaimed, [&](const Announcement& one) { return one.round == taken.round; });
  return taken;
}

}  // namespace stretto
