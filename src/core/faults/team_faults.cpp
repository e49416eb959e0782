// What a team knows of its own faults. The context's Watchdog tells the other ranks.
#include <algorithm>

#include "config/core_settings.h"
#include "core/context.h"
#include "core/faults/watchdog.h"
#include "core/team.h"

namespace stretto {

void Team::fail(const Error& error) {
  if (failure() != nullptr) {
    return;
  }
  const auto* cause = new Error(error);
  if (const Error* none = nullptr; !root_->failure_.compare_exchange_strong(none, cause)) {
    delete cause;
  }
  root_->troubled_ = true;
  context_.scheduler().alert();
}

void Team::fail_unless_told(const Error& error) {
  context_.watchdog().read_control_messages();
  fail(error);
}

void Team::lose(Rank rank, std::string_view how) {
  if (has_lost(rank)) {
    return;
  }
  root_->losses_.push_back({root_->rank_of(peer(rank).id).value(), std::string(how),
                            failure() != nullptr && !outlives_losses()});
  root_->troubled_ = true;
  context_.scheduler().alert();
  if (!outlives_losses() || rank == rank_) {
    fail({UCC_ERR_IO_ERROR, fmt::format("{} is lost: {}", describe(rank), how)});
  }
}

bool Team::has_lost(Rank rank) const {
  return std::any_of(root_->losses_.begin(), root_->losses_.end(), [&](const Loss& loss) {
    return root_->members_[loss.rank] == members_[rank];
  });
}

std::vector<Rank> Team::lost_ranks() const {
  std::vector<Rank> ranks;
  for (Rank rank = 0; rank < size(); ++rank) {
    if (has_lost(rank)) {
      ranks.push_back(rank);
    }
  }
  return ranks;
}

void Team::check(bool may_lack_ranks) const {
  if (const Error* cause = failure()) {
    stretto::fail(cause->status(), "the team has failed: {}", cause->what());
  }
  if (!may_lack_ranks && !root_->losses_.empty()) {
    const Loss& loss = root_->losses_.front();
    stretto::fail(UCC_ERR_IO_ERROR, "only expert calls can do without {}, which is lost: {}",
                  root_->describe(loss.rank), loss.how);
  }
}

void Team::note_refusal(std::uint64_t domain, const Error& cause, bool goes_on) {
  if (size() == 1) {
    return;
  }
  try {
    auto idle = static_cast<std::uint32_t>(live_tasks_);
    for (const Task& task : context_.scheduler().running()) {
      idle -= &task.team() == this && idle != 0 ? 1 : 0;
    }
    refusals_.add(domain, counters_of(domain), idle, cause);
    if (!goes_on) {
      context_.start_progress_thread();
    }
  } catch (...) {
    // The caller is owed the refusal's own cause.
    context_.log().warn("peers may not hear of a refused call: {}", current_error().what());
  }
}

std::vector<TeamWatcher*> Team::all_watchers() const {
  std::vector<TeamWatcher*> all = watchers_;
  for (const Member& member : transports_) {
    if (member.team) {
      all.push_back(member.team.get());
    }
  }
  return all;
}

void Team::log_history_once() {
  enum Format : std::uint8_t { text, json, none };
  const auto format = context_.config().get(settings::history_format);
  if (!std::exchange(failure_is_logged_, true) && format != none) {
    context_.log().error("{}", format == text ? history_as_text(*this) : history_as_json(*this));
  }
}

void Team::collect_faults() {
  for (const Member& member : transports_) {
    if (member.team) {
      member.team->report_faults();
    }
  }
  for (TeamWatcher* watcher : watchers_) {
    watcher->report_faults();
  }
}

}  // namespace stretto
