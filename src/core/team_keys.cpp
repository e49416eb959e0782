#include "core/team_keys.h"

#include <algorithm>

#include "base/clock.h"
#include "base/hash.h"
#include "core/context.h"
#include "core/directory.h"
#include "core/service.h"
#include "core/team.h"

namespace stretto {
namespace {

constexpr double other_threads_grace_seconds = 2;

// Gives every rank the `id` of rank 0.
Steps announce(Team& team, std::uint64_t members, std::uint32_t round, std::uint64_t& id) {
  Channel channel = team.service_channel(Envelope{members, round});
  id = team.rank() == 0 ? id : 0;
  co_await agree(channel, id, [](std::uint64_t& mine, std::uint64_t theirs) { mine |= theirs; });
}

}  // namespace

// A team that waits for its announcement.
class TeamKeys::Seeker : Pinned {
 public:
  Seeker(Circle& circle, std::uint64_t caller_id) : caller_id(caller_id), circle_(circle) {
    circle.seekers.push_back(this);
  }
  ~Seeker() {
    std::erase(circle_.seekers, this);
    if (circle_.listener == this) {
      circle_.listener = nullptr;
    }
  }

  const std::uint64_t caller_id;

 private:
  Circle& circle_;
};

std::optional<std::uint32_t> TeamKeys::Circle::claim(const Seeker& seeker) {
  const auto rightful = [&](const Announcement& heard) -> const Seeker* {
    const auto same_id = std::find_if(seekers.begin(), seekers.end(), [&](const Seeker* other) {
      return other->caller_id == heard.caller_id;
    });
    if (same_id != seekers.end()) {
      return *same_id;
    }
    return now() >= heard.stray_after ? seekers.front() : nullptr;
  };
  const auto mine =
      std::find_if(unclaimed.begin(), unclaimed.end(),
                   [&](const Announcement& heard) { return rightful(heard) == &seeker; });
  if (mine == unclaimed.end()) {
    return std::nullopt;
  }
  const std::uint32_t round = mine->round;
  unclaimed.erase(mine);
  return round;
}

Steps TeamKeys::find_key(Team& team, std::uint64_t caller_id, std::uint64_t& key) {
  std::uint64_t members = team.roster()->key;
  for (Rank rank = 0; rank < team.size(); ++rank) {
    members = mix(members, team.peer(rank).id);
  }
  Circle& circle = circles_[members];

  if (team.rank() == 0) {
    const std::uint32_t round = circle.rounds++;
    key = mix(members, round);
    if (team.size() > 1) {
      co_await announce(team, members, round, caller_id);
    }
    co_return;
  }

  const Seeker seeker(circle, caller_id);
  std::optional<std::uint32_t> claimed;
  while (!(claimed = circle.claim(seeker))) {
    // The youngest listens, so that the oldest stays free to take a stray announcement.
    if (circle.listener == nullptr && circle.seekers.back() == &seeker &&
        circle.unclaimed.size() < circle.seekers.size()) {
      circle.listener = &seeker;
      Announcement heard{.round = circle.rounds++};
      co_await announce(team, members, heard.round, heard.caller_id);
      heard.stray_after = team.context().thread_safe() ? now() + other_threads_grace_seconds : 0;
      circle.unclaimed.push_back(heard);
      circle.listener = nullptr;
    } else {
      co_await std::suspend_always();
    }
  }
  key = mix(members, *claimed);
}

}  // namespace stretto
