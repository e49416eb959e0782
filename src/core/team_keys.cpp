#include "core/team_keys.h"

#include <algorithm>

#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"
#include "config/core_settings.h"
#include "core/context.h"
#include "core/directory.h"
#include "core/team.h"

namespace stretto {
namespace {

constexpr std::uint64_t fan_out = 8;
constexpr double usual_patience_seconds = 5;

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

// Threads, and Open MPI's nonblocking communicator calls, are what can change the order of teams.
TeamKeys::TeamKeys(const Context& context)
    : log_(context.log()), patience_seconds_(context.config().get(settings::team_id_patience)) {
  const bool is_automatic =
      lower(context.config().entry(settings::team_id_patience).value) == "auto";
  if (is_automatic && (context.thread_safe() || context.config().prefix() == "OMPI")) {
    patience_seconds_ = usual_patience_seconds;
  }
}

// A team that waits for its announcement.
struct TeamKeys::Seeker : Pinned {
  Seeker(Circle& circle, std::uint64_t caller_id) : circle(circle), caller_id(caller_id) {
    circle.seekers.push_back(this);
  }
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
  co_await std::suspend_always();  // Teams that were posted together all enrol before any claims.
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
  // A parameter would last as long as the frame.
  const std::unique_ptr<Team> relay = std::move(team);
  const Envelope envelope{members, circle.rounds++};
  std::uint64_t id = 0;
  co_await pass_down(*relay, envelope, id);
  circle.unclaimed.push_back({envelope.sequence, id, now()});
}

bool TeamKeys::Circle::has_seeker(std::uint64_t id) const {
  return std::any_of(seekers.begin(), seekers.end(),
                     [&](const Seeker* one) { return one->caller_id == id; });
}

// Null if none has come, or if an older team has the same id.
const TeamKeys::Announcement* TeamKeys::Circle::with_id_of(const Seeker& seeker) const {
  const auto has_the_id = [&](const auto& one) { return one.caller_id == seeker.caller_id; };
  const auto heard = std::find_if(unclaimed.begin(), unclaimed.end(), has_the_id);
  const Seeker* oldest = *std::find_if(seekers.begin(), seekers.end(),
                                       [&](const Seeker* one) { return has_the_id(*one); });
  return heard != unclaimed.end() && oldest == &seeker ? &*heard : nullptr;
}

const TeamKeys::Announcement* TeamKeys::match_by_id(const Circle& circle,
                                                    const Seeker& seeker) const {
  if (const Announcement* own = circle.with_id_of(seeker)) {
    return own;
  }
  for (const Announcement& heard : circle.unclaimed) {
    if (circle.seekers.front() == &seeker && !circle.has_seeker(heard.caller_id) &&
        now() >= std::max(heard.heard_at, seeker.began_at) + patience_seconds_) {
      log_.warn(
          "a new team has id {} here and {} on its leader, so it is matched by order. Set "
          "UCC_TEAM_ID_PATIENCE to 0 if ids are process-local, or to inf if they are not",
          seeker.caller_id, heard.caller_id);
      return &heard;
    }
  }
  return nullptr;
}

// Ids decide only among teams that form at once, and only if the leader has the very same ones.
const TeamKeys::Announcement* TeamKeys::match_by_order(const Circle& circle, const Seeker& seeker) {
  const auto& heard = circle.unclaimed;
  const auto& seekers = circle.seekers;
  if (heard.empty()) {
    return nullptr;
  }
  if (heard[0].caller_id != seekers[0]->caller_id && circle.has_seeker(heard[0].caller_id)) {
    if (heard.size() < seekers.size()) {
      return nullptr;
    }
    if (std::all_of(heard.data(), heard.data() + seekers.size(),
                    [&](const Announcement& one) { return circle.has_seeker(one.caller_id); })) {
      return circle.with_id_of(seeker);
    }
  }
  return seekers[0] == &seeker ? heard.data() : nullptr;
}

std::optional<std::uint32_t> TeamKeys::claim(Circle& circle, const Seeker& seeker) const {
  const Announcement* own =
      patience_seconds_ > 0 ? match_by_id(circle, seeker) : match_by_order(circle, seeker);
  if (own == nullptr) {
    return std::nullopt;
  }
  const std::uint32_t round = own->round;
  std::erase_if(circle.unclaimed, [round](const Announcement& one) { return one.round == round; });
  return round;
}

}  // namespace stretto
