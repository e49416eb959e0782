#include "faults/watchdog.h"

#include <algorithm>
#include <bit>

#include "base/clock.h"
#include "base/hash.h"
#include "core/context.h"

namespace stretto {
namespace {

// A process may end without a word once its own part is done, while the others finish theirs.
constexpr double seconds_of_grace = 0.3;

constexpr std::size_t max_control_messages_kept = 256;
constexpr std::size_t max_dead_domain_keys = 16'384;

// A fault report goes straight to the members this near in rank, and to those a power of two away.
// All who hear it pass it on, so it reaches a large team in few steps and gets round dead ranks.
constexpr Rank near_distance = 32;

bool is_told(Rank distance, Rank size) {
  const Rank back = size - distance;
  return std::min(distance, back) <= near_distance || std::has_single_bit(distance) ||
         std::has_single_bit(back);
}

// A team that is still forming has no key. It reports a loss under this name, to every team of the
// same members.
std::uint64_t hash_of_members(const CoreTeam& team) {
  std::uint64_t hash = 0;
  for (Rank rank = 0; rank < team.size(); ++rank) {
    hash = mix(hash, team.peer(rank).id);
  }
  return hash;
}

bool is_loss_among_members(const ControlMessage& control, const CoreTeam& team) {
  return control.kind == ControlMessage::Kind::loss && control.team == hash_of_members(team);
}

}  // namespace

Watchdog::Watchdog(CoreContext& context)
    : context_(context), peers_(context), stalls_(context, peers_) {}

void Watchdog::add_team(CoreTeam& team) {
  teams_.push_back(&team);
  if (peers_.misses_any()) {
    context_.scheduler().alert();
  }
}

void Watchdog::note_key(CoreTeam& team) {
  ++keyed_teams_;
  peers_.set_at_work(true);
  for (const ControlMessage& control : about_unknown_teams_) {
    if (control.team == team.key() || is_loss_among_members(control, team)) {
      apply(team, control);
    }
  }
  watch_neighbours(team);
}

// The ring of pings is broken wherever a node dies or is cut off.
void Watchdog::watch_neighbours(const CoreTeam& team) {
  if (team.size() > 1) {
    peers_.monitor(team.peer((team.rank() + 1) % team.size()));
    peers_.monitor(team.peer((team.rank() + team.size() - 1) % team.size()));
  }
}

void Watchdog::reject_messages_of(CoreTeam& team) {
  reject_all(team.order().domain_key);
  for (const auto& [domain, counters] : team.order().counters.others()) {
    reject_all(mix(team.key(), domain));
  }
}

void Watchdog::retire_key(CoreTeam& team) {
  reject_messages_of(team);
  --keyed_teams_;
}

void Watchdog::remove_team(CoreTeam& team) {
  if (team.is_troubled()) {
    if (!team.is_subteam()) {
      announce(team);
    }
    reject_messages_of(team);
  }
  teams_.erase(std::find(teams_.rbegin(), teams_.rend(), &team).base() - 1);
  if (team.key() != 0 && !team.is_subteam()) {
    destroyed_[destroyed_count_++ % destroyed_.size()] = {
        team.key(), team.rank(), team.has_captured(), std::move(team.order().counters),
        std::move(team.refusals())};
    peers_.set_at_work(--keyed_teams_ > 0);
  }
}

void Watchdog::hear(const ControlMessage& control) {
  if (control.kind == ControlMessage::Kind::profile && context_.profile() != nullptr) {
    context_.profile()->hear(control);
  }
  peers_.hear(control);
  if (control.team != 0) {
    unread_.push_back(control);
  }
  if (control.kind != ControlMessage::Kind::pong && control.kind != ControlMessage::Kind::leaving) {
    context_.scheduler().alert();
  }
}

void Watchdog::hear_of_broken_connection(std::uint64_t peer_id, std::string_view reason) {
  peers_.note_broken_connection(peer_id, reason);
}

bool Watchdog::rejects(std::uint64_t sender_id, const Envelope& envelope) {
  stalls_.compare_unasked(sender_id, envelope);
  return dead_domain_keys_.contains(envelope.domain_key);
}

// By the time that one is forgotten, its last messages have long come.
void Watchdog::reject_all(std::uint64_t domain_key) {
  if (dead_domain_keys_.insert(domain_key).second) {
    dead_domain_keys_by_age_.push_back(domain_key);
  }
  if (dead_domain_keys_.size() > max_dead_domain_keys) {
    dead_domain_keys_.erase(dead_domain_keys_by_age_.front());
    dead_domain_keys_by_age_.pop_front();
  }
}

void Watchdog::check_faults() {
  peers_.check_faults();
  read_control_messages();  // After that, so that a `leaving` message is read before its sender's
                            // end is judged.
  broadcast_faults();
  for (CoreTeam* team : teams_) {
    team->collect_faults();
    if (team->key() == 0 && !team->is_subteam()) {
      watch_neighbours(*team);  // Its key may have to come from a node that has gone silent.
    }
    if (peers_.misses_any() && !team->is_subteam()) {
      count_absences(*team, team->is_troubled() ? 0 : seconds_of_grace);
    }
  }
  if (stalls_.check_faults() || !dead_domain_keys_.empty()) {
    stalls_.index_tasks();
    for (Wire* wire : context_.wires()) {
      wire->scan_unexpected();
    }
  }
  answer_for_destroyed_teams();
  broadcast_faults();
}

bool Watchdog::never_made(Destroyed& team, const ControlMessage& stall) {
  return lies_ahead(stall, team.counters.of(stall.domain), team.has_captured) ||
         team.refusals.has_run_of(stall, team.has_captured);
}

void Watchdog::answer_for_destroyed_teams() {
  for (const ControlMessage& stall : std::exchange(stalls_in_unknown_teams_, {})) {
    for (Destroyed& team : destroyed_) {
      if (team.key == stall.team && never_made(team, stall)) {
        ControlMessage answer{
            .kind = ControlMessage::Kind::loss, .team = team.key, .rank = team.rank};
        answer.set_text(
            fmt::format("it destroyed the team without making call #{}", stall.sequence));
        peers_.reply_to(stall, answer);
      }
    }
  }
}

// The failure of one of its teams shows that a peer did not go because its work was done.
void Watchdog::count_absences(CoreTeam& team, double grace_seconds) {
  for (Rank rank = 0; rank < team.size(); ++rank) {
    PeerWatch::Absence* absence = peers_.absence_of(team.peer(rank));
    if (absence == nullptr) {
      continue;
    }
    absence->is_death = absence->is_death || team.failure() != nullptr;
    if (absence->is_death && now() >= absence->since + grace_seconds) {
      team.lose_contact(rank, absence->how);
    }
  }
}

// Losses that follow no failure come first: what a masked rank says of its own failure must not
// fail the others.
void Watchdog::read_control_messages() {
  for (Wire* wire : context_.wires()) {
    wire->collect_control_messages();
  }
  const std::vector<ControlMessage> controls = std::exchange(unread_, {});
  if (controls.empty()) {
    return;
  }
  stalls_.index_tasks();
  TeamsByKey teams;
  for (CoreTeam* team : teams_) {
    teams.emplace(team->key(), team);
  }
  for (const bool losses : {true, false}) {
    for (const ControlMessage& control : controls) {
      if ((control.kind == ControlMessage::Kind::loss && control.status == UCC_OK) == losses) {
        act_on(control, teams);
      }
    }
  }
}

void Watchdog::act_on(const ControlMessage& control, const TeamsByKey& teams) {
  if (const auto [first, last] = teams.equal_range(control.team); first != last) {
    std::for_each(first, last, [&](const auto& entry) { apply(*entry.second, control); });
    return;
  }
  if (control.kind == ControlMessage::Kind::stall) {
    stalls_in_unknown_teams_.push_back(control);
    return;
  }
  for (CoreTeam* team : teams_) {
    if (is_loss_among_members(control, *team)) {
      apply(*team, control);
    }
  }
  about_unknown_teams_.push_back(control);
  if (about_unknown_teams_.size() > max_control_messages_kept) {
    about_unknown_teams_.pop_front();
  }
}

void Watchdog::apply(CoreTeam& team, const ControlMessage& control) {
  if (const std::optional<Rank> sender = team.rank_of(control.sender);
      !sender || team.has_lost(*sender)) {
    return;
  }
  if (control.kind == ControlMessage::Kind::loss) {
    team.lose(control.rank, control.text.data());
  } else if (control.kind == ControlMessage::Kind::failure) {
    team.fail({control.status, control.text.data()});
  } else if (control.kind == ControlMessage::Kind::refusal) {
    StallWatch::compare_refusal(team, control);
  } else {
    stalls_.compare(team, control);
  }
}

void Watchdog::broadcast_faults() {
  for (CoreTeam* team : teams_) {
    if (!team->is_subteam() && team->is_troubled()) {
      announce(*team);
    }
  }
}

template <class Visit>
void Watchdog::for_each_watcher(const CoreTeam& team, Visit visit) const {
  for (const CoreTeam* part : teams_) {
    if (&part->root() == &team) {
      for (TeamWatcher* watcher : part->all_watchers()) {
        visit(*part, *watcher);
      }
    }
  }
}

void Watchdog::announce(CoreTeam& team) {
  announce_losses(team, /*after_failure=*/false);
  const Error* failure = team.failure();
  if (failure == nullptr) {
    return;
  }
  if (!std::exchange(team.failure_state().is_announced, true)) {
    // A rank that the others have given up has nothing more to say to them.
    if (team.key() != 0 && !team.has_lost(team.rank())) {
      ControlMessage control{
          .kind = ControlMessage::Kind::failure, .status = failure->status(), .team = team.key()};
      control.set_text(failure->what());
      tell_members(team, control);
    }
    // Only now, so that a peer that sees this rank's kernels give up can read why.
    for_each_watcher(team, [](const CoreTeam&, TeamWatcher& watcher) { watcher.on_failure(); });
  }
  announce_losses(team, /*after_failure=*/true);
}

void Watchdog::announce_losses(CoreTeam& team, bool after_failure) {
  for (FailureState::Loss& loss : team.failure_state().losses) {
    if (loss.follows_failure != after_failure || std::exchange(loss.is_announced, true)) {
      continue;
    }
    const Peer& peer = team.peer(loss.rank);
    ControlMessage control{.kind = ControlMessage::Kind::loss,
                           .status = after_failure ? team.failure()->status() : UCC_OK,
                           .team = team.key() != 0 ? team.key() : hash_of_members(team),
                           .rank = loss.rank};
    control.set_text(loss.how);
    tell_members(team, control);
    if (loss.rank != team.rank()) {
      peers_.monitor(peer);  // Its other teams go by what this rank finds.
    }
    for_each_watcher(team, [&](const CoreTeam& part, TeamWatcher& watcher) {
      if (const std::optional<Rank> rank = part.rank_of(peer.id);
          rank && team.failure() == nullptr) {
        watcher.on_loss(*rank);
      }
    });
  }
}

// All who are told are watched from then on, which is how the list of lost ranks becomes whole.
void Watchdog::tell_members(const CoreTeam& team, const ControlMessage& control) {
  for (Rank distance = 1; distance < team.size(); ++distance) {
    const Peer& peer = team.peer((team.rank() + distance) % team.size());
    if (is_told(distance, team.size()) || peer.location.node == context_.self().location.node) {
      peers_.tell(peer, control);
      peers_.monitor(peer);
    }
  }
}

}  // namespace stretto
