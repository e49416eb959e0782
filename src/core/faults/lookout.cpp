#include "core/faults/lookout.h"

#include <algorithm>
#include <bit>

#include "base/clock.h"
#include "base/hash.h"
#include "core/context.h"

namespace stretto {
namespace {

// A process may end without a word once its own part is done, while the others finish theirs.
constexpr double seconds_of_grace = 0.3;

constexpr std::size_t most_notices_kept = 256;
constexpr std::size_t most_dead_conversations = 16'384;

// News goes straight to the members this near in rank, and to those a power of two away. All who
// hear it pass it on, so it reaches a large team in few steps and gets round dead ranks.
constexpr Rank near_distance = 32;

bool is_told(Rank distance, Rank size) {
  const Rank back = size - distance;
  return std::min(distance, back) <= near_distance || std::has_single_bit(distance) ||
         std::has_single_bit(back);
}

// A team that is still forming has no key. It reports a loss under this name, to every team of the
// same members.
std::uint64_t hash_of_members(const Team& team) {
  std::uint64_t hash = 0;
  for (Rank rank = 0; rank < team.size(); ++rank) {
    hash = mix(hash, team.peer(rank).id);
  }
  return hash;
}

bool is_loss_among_members(const Notice& notice, const Team& team) {
  return notice.kind == Notice::Kind::loss && notice.team == hash_of_members(team);
}

}  // namespace

Lookout::Lookout(Context& context) : context_(context), peers_(context), stalls_(context, peers_) {}

void Lookout::enrol(Team& team) {
  teams_.push_back(&team);
  if (peers_.misses_any()) {
    context_.scheduler().alert();
  }
}

void Lookout::note_key(Team& team) {
  ++keyed_teams_;
  peers_.set_at_work(true);
  for (const Notice& notice : about_unknown_teams_) {
    if (notice.team == team.key() || is_loss_among_members(notice, team)) {
      apply(team, notice);
    }
  }
  watch_neighbours(team);
}

// The ring of pings is broken wherever a node dies or is cut off.
void Lookout::watch_neighbours(const Team& team) {
  if (team.size() > 1) {
    peers_.keep_eye_on(team.peer((team.rank() + 1) % team.size()));
    peers_.keep_eye_on(team.peer((team.rank() + team.size() - 1) % team.size()));
  }
}

void Lookout::retire(Team& team) {
  if (team.is_troubled()) {
    if (!team.is_subteam()) {
      announce(team);
    }
    reject_all(team.ordered_conversation_);
    for (const auto& [lane, counters] : team.next_in_lane_) {
      reject_all(mix(team.key(), lane));
    }
  }
  teams_.erase(std::find(teams_.rbegin(), teams_.rend(), &team).base() - 1);
  if (team.key() != 0 && !team.is_subteam()) {
    destroyed_[destroyed_count_++ % destroyed_.size()] = {team.key(),
                                                          team.rank(),
                                                          team.has_captured(),
                                                          team.next_in_order_,
                                                          std::move(team.next_in_lane_),
                                                          std::move(team.refusals_)};
    peers_.set_at_work(--keyed_teams_ > 0);
  }
}

void Lookout::hear(const Notice& notice) {
  peers_.hear(notice);
  if (notice.team != 0) {
    unread_.push_back(notice);
  }
  if (notice.kind != Notice::Kind::pong && notice.kind != Notice::Kind::farewell) {
    context_.scheduler().alert();
  }
}

void Lookout::hear_of_broken_connection(std::uint64_t peer_id, std::string_view reason) {
  peers_.note_broken_connection(peer_id, reason);
}

bool Lookout::rejects(std::uint64_t sender_id, const Envelope& envelope) {
  stalls_.compare_unasked(sender_id, envelope);
  return dead_conversations_.contains(envelope.conversation);
}

// By the time that one is forgotten, its last messages have long come.
void Lookout::reject_all(std::uint64_t conversation) {
  if (dead_conversations_.insert(conversation).second) {
    dead_conversations_by_age_.push_back(conversation);
  }
  if (dead_conversations_.size() > most_dead_conversations) {
    dead_conversations_.erase(dead_conversations_by_age_.front());
    dead_conversations_by_age_.pop_front();
  }
}

void Lookout::patrol() {
  peers_.patrol();
  read_news();  // After that, so that a farewell is read before its sender's end is judged.
  spread_news();
  for (Team* team : teams_) {
    team->collect_faults();
    if (team->key() == 0 && !team->is_subteam()) {
      watch_neighbours(*team);  // Its key may have to come from a node that has gone silent.
    }
    if (peers_.misses_any() && !team->is_subteam()) {
      count_absences(*team, team->is_troubled() ? 0 : seconds_of_grace);
    }
  }
  if (stalls_.patrol() || !dead_conversations_.empty()) {
    stalls_.index_tasks();
    for (Wire* wire : context_.wires()) {
      wire->sift();
    }
  }
  answer_for_destroyed_teams();
  spread_news();
}

bool Lookout::never_made(const Destroyed& team, const Notice& stall) const {
  const auto first = static_cast<std::uint32_t>(context_.counter_start());
  LaneCounters next = team.next_in_order;
  if (stall.lane != 0) {
    const auto lane = team.next_in_lane.find(stall.lane);
    next = lane != team.next_in_lane.end() ? lane->second : LaneCounters{first, first};
  }
  return lies_ahead(stall, next, team.has_captured) ||
         team.refusals.has_run_of(stall, team.has_captured);
}

void Lookout::answer_for_destroyed_teams() {
  for (const Notice& stall : std::exchange(stalls_in_unknown_teams_, {})) {
    for (const Destroyed& team : destroyed_) {
      if (team.key == stall.team && never_made(team, stall)) {
        Notice answer{.kind = Notice::Kind::loss, .team = team.key, .rank = team.rank};
        answer.set_text(
            fmt::format("it destroyed the team without making call #{}", stall.sequence));
        peers_.reply_to(stall, answer);
      }
    }
  }
}

// The failure of one of its teams shows that a peer did not go because its work was done.
void Lookout::count_absences(Team& team, double grace_seconds) {
  for (Rank rank = 0; rank < team.size(); ++rank) {
    PeerWatch::Absence* absence = peers_.absence_of(team.peer(rank));
    if (absence == nullptr) {
      continue;
    }
    absence->is_death = absence->is_death || team.failure() != nullptr;
    if (absence->is_death && now() >= absence->since + grace_seconds) {
      team.lose(rank, absence->how);
    }
  }
}

// Losses that follow no failure come first: what a masked rank says of its own failure must not
// fail the others.
void Lookout::read_news() {
  for (Wire* wire : context_.wires()) {
    wire->collect_notices();
  }
  const std::vector<Notice> notices = std::exchange(unread_, {});
  if (notices.empty()) {
    return;
  }
  stalls_.index_tasks();
  TeamsByKey teams;
  for (Team* team : teams_) {
    teams.emplace(team->key(), team);
  }
  for (const bool losses : {true, false}) {
    for (const Notice& notice : notices) {
      if ((notice.kind == Notice::Kind::loss && notice.status == UCC_OK) == losses) {
        act_on(notice, teams);
      }
    }
  }
}

void Lookout::act_on(const Notice& notice, const TeamsByKey& teams) {
  if (const auto [first, last] = teams.equal_range(notice.team); first != last) {
    std::for_each(first, last, [&](const auto& entry) { apply(*entry.second, notice); });
    return;
  }
  if (notice.kind == Notice::Kind::stall) {
    stalls_in_unknown_teams_.push_back(notice);
    return;
  }
  for (Team* team : teams_) {
    if (is_loss_among_members(notice, *team)) {
      apply(*team, notice);
    }
  }
  about_unknown_teams_.push_back(notice);
  if (about_unknown_teams_.size() > most_notices_kept) {
    about_unknown_teams_.pop_front();
  }
}

void Lookout::apply(Team& team, const Notice& notice) {
  if (const std::optional<Rank> sender = team.rank_of(notice.sender);
      !sender || team.has_lost(*sender)) {
    return;
  }
  if (notice.kind == Notice::Kind::loss) {
    team.lose(notice.rank, notice.text.data());
  } else if (notice.kind == Notice::Kind::failure) {
    team.fail({notice.status, notice.text.data()});
  } else if (notice.kind == Notice::Kind::refusal) {
    StallWatch::compare_refusal(team, notice);
  } else {
    stalls_.compare(team, notice);
  }
}

void Lookout::spread_news() {
  for (Team* team : teams_) {
    if (!team->is_subteam() && team->is_troubled()) {
      announce(*team);
    }
  }
}

template <class Visit>
void Lookout::for_each_watcher(const Team& team, Visit visit) const {
  for (const Team* part : teams_) {
    if (&part->root() == &team) {
      for (TeamWatcher* watcher : part->all_watchers()) {
        visit(*part, *watcher);
      }
    }
  }
}

void Lookout::announce(Team& team) {
  announce_losses(team, /*after_failure=*/false);
  const Error* failure = team.failure();
  if (failure == nullptr) {
    return;
  }
  if (!std::exchange(team.failure_is_announced_, true)) {
    // A rank that the others have given up has nothing more to say to them.
    if (team.key() != 0 && !team.has_lost(team.rank())) {
      Notice notice{.kind = Notice::Kind::failure, .status = failure->status(), .team = team.key()};
      notice.set_text(failure->what());
      tell_members(team, notice);
    }
    // Only now, so that a peer that sees this rank's kernels give up can read why.
    for_each_watcher(team, [](const Team&, TeamWatcher& watcher) { watcher.on_failure(); });
  }
  announce_losses(team, /*after_failure=*/true);
}

void Lookout::announce_losses(Team& team, bool after_failure) {
  for (Team::Loss& loss : team.losses_) {
    if (loss.follows_failure != after_failure || std::exchange(loss.announced, true)) {
      continue;
    }
    const Peer& peer = team.peer(loss.rank);
    Notice notice{.kind = Notice::Kind::loss,
                  .status = after_failure ? team.failure()->status() : UCC_OK,
                  .team = team.key() != 0 ? team.key() : hash_of_members(team),
                  .rank = loss.rank};
    notice.set_text(loss.how);
    tell_members(team, notice);
    if (loss.rank != team.rank()) {
      peers_.keep_eye_on(peer);  // Its other teams go by what this rank finds.
    }
    for_each_watcher(team, [&](const Team& part, TeamWatcher& watcher) {
      if (const std::optional<Rank> rank = part.rank_of(peer.id);
          rank && team.failure() == nullptr) {
        watcher.on_loss(*rank);
      }
    });
  }
}

// All who are told are watched from then on, which is how the list of lost ranks becomes whole.
void Lookout::tell_members(const Team& team, const Notice& notice) {
  for (Rank distance = 1; distance < team.size(); ++distance) {
    const Peer& peer = team.peer((team.rank() + distance) % team.size());
    if (is_told(distance, team.size()) || peer.location.node == context_.self().location.node) {
      peers_.tell(peer, notice);
      peers_.keep_eye_on(peer);
    }
  }
}

}  // namespace stretto
