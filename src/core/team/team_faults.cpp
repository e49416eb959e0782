// What a team knows of its own faults. The context's FaultMonitor tells the other ranks.
#include <algorithm>

#include "base/hash.h"
#include "config/core_settings.h"
#include "core/team/team.h"

namespace stretto {

void CoreTeam::fail(const Error& error) {
  if (failure() == nullptr) {
    failure_state().set_failure(error);
    core_context().scheduler().alert();
  }
}

void CoreTeam::lose(Rank rank, std::string_view how) {
  if (has_lost(rank)) {
    return;
  }
  failure_state().losses.push_back({root_->rank_of(peer(rank).id).value(), std::string(how),
                                    failure() != nullptr && !outlives_losses()});
  failure_state().is_troubled = true;
  core_context().scheduler().alert();
  if (!outlives_losses() || rank == rank_) {
    fail({UCC_ERR_IO_ERROR, fmt::format("{} is lost: {}", describe(rank), how)});
  }
}

void CoreTeam::lose_contact(Rank rank, std::string_view how) {
  const std::function<bool(Rank)>& must_spare = failure_state().must_spare;
  if (must_spare && !has_lost(rank) && must_spare(root_->rank_of(peer(rank).id).value())) {
    lose(rank_, fmt::format("it was being admitted, and cannot reach {}: {}", describe(rank), how));
  } else {
    lose(rank, how);
  }
}

bool CoreTeam::has_lost(Rank rank) const {
  return std::ranges::any_of(failure_state().losses, [&](const FailureState::Loss& loss) {
    return &root_->peer(loss.rank) == &peer(rank);
  });
}

void CoreTeam::check(bool may_lack_ranks) const {
  if (const Error* cause = failure()) {
    stretto::fail(cause->status(), "the team has failed: {}", cause->what());
  }
  if (!may_lack_ranks && !failure_state().losses.empty()) {
    const FailureState::Loss& loss = failure_state().losses.front();
    stretto::fail(UCC_ERR_IO_ERROR, "only expert calls can do without {}, which is lost: {}",
                  root_->describe(loss.rank), loss.how);
  }
  if (!may_lack_ranks && failure_state().has_restarted) {
    stretto::fail(UCC_ERR_NOT_SUPPORTED,
                  "a team that has taken ranks back serves only expert calls");
  }
}

// A sub-team keeps its first members and serves no more calls, but would go on reporting its masks.
void CoreTeam::end_generation() {
  for (const Selection::Member& member : selection_.members()) {
    member.team->end_generation();
  }
  std::ranges::for_each(subteams_, &CoreTeam::end_generation);
}

// A record or a refusal of the old key could be taken for one of the same number under the new.
void CoreTeam::restart(std::uint64_t key, std::vector<const Peer*> members) {
  FaultMonitor& monitor = core_context().fault_monitor();
  monitor.retire_key(*this);
  failure_state().clear_for_next_generation();
  members_ = std::move(members);
  key_ = key;
  order_ = {.domain_key = mix(key, std::uint64_t{0}),
            .counters = DomainTable(static_cast<std::uint32_t>(context_.counter_start()))};
  if (has_captured_) {
    order_.counters.lose_count_of_device_calls();
  }
  refusals_ = {};
  history_ = {};
  monitor.note_key(*this);
}

void CoreTeam::note_refusal(std::uint64_t domain, const Error& cause, bool goes_on) {
  if (size() == 1) {
    return;
  }
  try {
    auto idle = static_cast<std::uint32_t>(live_tasks_);
    core_context().scheduler().for_each_open_task(
        [&](const Task& task) { idle -= &task.team() == this && idle != 0 ? 1 : 0; });
    refusals_.add(domain, order_.counters.of(domain), idle, cause);
    if (!goes_on) {
      context_.start_progress_thread();
    }
  } catch (...) {
    // The caller is owed the refusal's own cause.
    context_.log().warn("peers may not hear of a refused call: {}", current_error().what());
  }
}

std::vector<TeamWatcher*> CoreTeam::all_watchers() const {
  std::vector<TeamWatcher*> all = watchers_;
  for (const Selection::Member& member : selection_.members()) {
    if (member.team) {
      all.push_back(member.team.get());
    }
  }
  return all;
}

void CoreTeam::log_history_once() {
  enum Format : std::uint8_t { text, json, none };
  const auto format = context_.config().get(settings::history_format);
  if (!std::exchange(failure_state().is_logged, true) && format != none) {
    context_.log().error("{}", format == text ? history_as_text(*this) : history_as_json(*this));
  }
}

void CoreTeam::collect_faults() {
  for (const Selection::Member& member : selection_.members()) {
    if (member.team) {
      member.team->report_faults();
    }
  }
  for (TeamWatcher* watcher : watchers_) {
    watcher->report_faults();
  }
}

}  // namespace stretto
