#include "core/team_keys.h"

#include <algorithm>

#include "base/clock.h"
#include "base/hash.h"
#include "core/directory.h"
#include "core/team.h"

namespace stretto {
namespace {

constexpr std::uint64_t fan_out = 8;

// The same members in the roster's order. It is never formed, and serves only to name them.
std::unique_ptr<Team> in_roster_order(const Team& team) {
  std::vector<const Peer*> members(team.size());
  for (Rank rank = 0; rank < team.size(); ++rank) {
    members[rank] = &team.peer(rank);
  }
  std::sort(members.begin(), members.end());
  const auto own = std::lower_bound(members.begin(), members.end(), &team.peer(team.rank()));
  const auto rank = static_cast<Rank>(own - members.begin());
  return std::make_unique<Team>(team.context(), team.roster(), std::move(members), rank);
}

// Gives every rank the `id` of rank 0.
Steps pass_down(Team& relay, Envelope envelope, std::uint64_t& id) {
  Channel channel = relay.service_channel(envelope);
  if (channel.rank() > 0) {
    channel.receive((channel.rank() - 1) / fan_out, bytes_of(id));
    co_await channel.wait();
  }
  const std::uint64_t first = channel.rank() * fan_out + 1;
  for (std::uint64_t child = first; child < first + fan_out && child < channel.size(); ++child) {
    channel.send(child, bytes_of(id));
  }
  co_await channel.wait();
}

}  // namespace

// A team that waits for its announcement.
struct TeamKeys::Seeker : Pinned {
  Seeker(Circle& circle, std::uint64_t caller_id) : circle(circle), caller_id(caller_id) { circle.seekers.push_back(this); }
  ~Seeker() { std::erase(circle.seekers, this); }

  Circle& circle;
  std::uint64_t caller_id;
  double began_at = now();
};

Steps TeamKeys::find_key(const Team& team, std::uint64_t caller_id, std::uint64_t& key) {
  std::uint64_t members = team.roster()->key;
  bool leads = true;
  for (Rank rank = 0; rank < team.size(); ++rank) {
    members = mix(members, team.peer(rank).id);
    leads = leads && &team.peer(rank) >= &team.peer(team.rank());
  }
  Circle& circle = circles_[members];

  if (leads) {
    const Envelope envelope{members, circle.rounds++};
    key = mix(members, envelope.sequence);
    const std::unique_ptr<Team> relay = in_roster_order(team);
    co_await pass_down(*relay, envelope, caller_id);
    co_return;
  }

  const Seeker seeker(circle, caller_id);
  std::optional<std::uint32_t> round;
  co_await Until([&] {
    while (true) {
      const bool is_idle = circle.listening.advance();
      round = claim(circle, seeker);
      if (round || !is_idle) {
        return round.has_value();
      }
      circle.listening = listen(circle, in_roster_order(team), members);
    }
  });
  key = mix(members, *round);
}

Steps TeamKeys::listen(Circle& circle, std::unique_ptr<Team> team, std::uint64_t members) {
  const std::unique_ptr<Team> relay = std::move(team);  // A parameter would last as long as the frame.
  const Envelope envelope{members, circle.rounds++};
  std::uint64_t id = 0;
  co_await pass_down(*relay, envelope, id);
  circle.unclaimed.push_back({envelope.sequence, id, now()});
}

std::optional<std::uint32_t> TeamKeys::claim(Circle& circle, const Seeker& seeker) {
  const auto first_with_id = [&](std::uint64_t id) {
    const auto found = std::find_if(circle.seekers.begin(), circle.seekers.end(),
                                    [&](const Seeker* other) { return other->caller_id == id; });
    return found == circle.seekers.end() ? nullptr : *found;
  };
  const auto find_unclaimed = [&](auto matches) {
    return std::find_if(circle.unclaimed.begin(), circle.unclaimed.end(), matches);
  };

  auto mine = find_unclaimed([&](const Announcement& heard) { return first_with_id(heard.caller_id) == &seeker; });
  if (mine == circle.unclaimed.end() && circle.seekers.front() == &seeker) {
    mine = find_unclaimed([&](const Announcement& heard) {
      return first_with_id(heard.caller_id) == nullptr &&
             now() >= std::max(heard.heard_at, seeker.began_at) + patience_seconds_;
    });
  }
  if (mine == circle.unclaimed.end()) {
    return std::nullopt;
  }
  if (mine->caller_id != seeker.caller_id) {
    patience_seconds_ = 0;  // The ids have proved process-local.
  }
  const std::uint32_t round = mine->round;
  circle.unclaimed.erase(mine);
  return round;
}

}  // namespace stretto
