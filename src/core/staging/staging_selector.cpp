#include "core/staging/staging_selector.h"

#include "config/core_settings.h"
#include "core/context.h"
#include "core/faults/watchdog.h"
#include "core/staging/bounce_buffers.h"
#include "select/score_table.h"

namespace stretto {
namespace {

// A lone logical term still becomes 0 or 1.
bool is_mere_copy(const Call& call) {
  const ucc_reduction_op_t op = call.reduction.op();
  return op != UCC_OP_LAND && op != UCC_OP_LOR && op != UCC_OP_LXOR && !call.conversion;
}

}  // namespace

StagingSelector::StagingSelector(Team& team)
    : team_(team), mixes_memory_(team.context().config().get(settings::mixed_memory)) {}

// A rank may be done with a gatherv, and with the team, before a peer has begun.
StagingSelector::~StagingSelector() {
  drop_ended_rounds();
  if (!open_rounds_.empty()) {
    team_.context().watchdog().reject_all(KindRound::domain_key_of(team_));
  }
}

std::unique_ptr<Task> StagingSelector::make_task(std::unique_ptr<Call> call, bool kind_is_known) {
  if (must_agree_on_kind(*call)) {
    drop_ended_rounds();
    auto round = rounds_are_over_ ? nullptr : tell_kind(call->memory);
    if (!kind_is_known) {
      std::unique_ptr<Task> task = make_undecided_task(team_, *call, std::move(round));
      return adopt(std::move(task), std::move(call));
    }
  }
  if (may_hide_kind(call->op) && !kind_is_known) {
    return stage(std::move(call));  // It copies nothing, but can follow a stream as its peers' do.
  }
  // Outside the default ordering domain no round can tell an idle rank, and it will take the host's
  // way.
  const bool peers_may_be_on_host = mixes_memory_ || (may_hide_kind(call->op) && call->domain != 0);
  return peers_may_be_on_host && can_stage(*call) ? stage(std::move(call))
                                                  : team_.make_task(std::move(call));
}

// Only a transport of the device's own has a protocol that differs from the host's.
bool StagingSelector::must_agree_on_kind(const Call& call) const {
  return may_hide_kind(call.op) && call.domain == 0 && !mixes_memory_ && team_.size() > 1 &&
         team_.shape().nodes == 1 &&
         !team_.scores_->candidates(call.op, MemoryKind::cuda, 0).empty();
}

std::shared_ptr<KindRound> StagingSelector::tell_kind(MemoryKind kind) {
  return open_rounds_.emplace_back(std::make_shared<KindRound>(team_, rounds_begun_++, kind));
}

void StagingSelector::note_capture(const Call& call) {
  if (must_agree_on_kind(call) && !std::exchange(rounds_are_over_, true)) {
    tell_kind(KindRound::no_more);
  }
}

bool StagingSelector::rounds_are_over() {
  drop_ended_rounds();
  return rounds_are_over_;
}

void StagingSelector::drop_ended_rounds() noexcept {
  try {
    while (!open_rounds_.empty() && open_rounds_.front()->has_ended()) {
      rounds_are_over_ = rounds_are_over_ || open_rounds_.front()->agreed() == KindRound::no_more;
      open_rounds_.pop_front();
    }
  } catch (...) {
    open_rounds_.pop_front();  // Its call waits for the same peer, and will report it.
  }
}

bool StagingSelector::can_stage(const Call& call) {
  return static_cast<std::size_t>(call.op) < collective_count &&
         (call.memory == MemoryKind::cuda || call.memory == MemoryKind::cuda_managed);
}

std::unique_ptr<Task> StagingSelector::stage(std::unique_ptr<Call> call) {
  const bool stays_on_device = team_.size() == 1 && is_mere_copy(*call);
  if (!team_.is_subteam() && call->memory != MemoryKind::host) {
    team_.context().trace().info(
        "{}: {} memory is {}", name_of(call->op), name_of(call->memory),
        stays_on_device ? "copied on its device" : "staged through pinned host memory");
  }
  std::unique_ptr<Task> task =
      stays_on_device ? make_device_copy_task(team_, *call) : make_staged_task(team_, *call);
  return adopt(std::move(task), std::move(call));
}

std::unique_ptr<Task> StagingSelector::adopt(std::unique_ptr<Task> task,
                                             std::unique_ptr<Call> call) {
  task->owned_call_ = std::move(call);
  ++team_.live_tasks_;
  return task;
}

Steps StagingSelector::run_behind_late_starters(Task& task) {
  if (task.call().memory != MemoryKind::host) {
    await_decisions();
  }
  const bool takes_turn = !task.follows_stream() && !is_next(places_given_);
  return takes_turn ? run_in_turn(task, queue_up()) : task.run_in_envelope();
}

Steps StagingSelector::run_in_turn(Task& task, std::uint64_t place) {
  co_await Until([this, place] { return is_next(place); });
  leave_queue();
  co_await task.run_in_envelope();
}

std::uint64_t StagingSelector::queue_up() {
  ++team_.late_starters_;
  return places_given_++;
}

void StagingSelector::leave_queue() {
  --team_.late_starters_;
  ++places_left_;
}

void StagingSelector::count_undecided(int change) {
  undecided_ += change;
  team_.late_starters_ += change;
}

void StagingSelector::await_decisions() {
  if (undecided_ != 0 && !is_deciding_) {
    team_.context().run_to_end(until([this] { return undecided_ == 0; }),
                               "agreeing on a v-collective's memory type");
  }
}

std::unique_ptr<Task> StagingSelector::make_decided(const Call& call, MemoryKind kind) {
  is_deciding_ = true;
  const auto done = [](bool* flag) { *flag = false; };
  const std::unique_ptr<bool, decltype(done)> deciding(&is_deciding_, done);
  return team_.make_task(copy_of_call(call, kind));
}

Steps StagingSelector::run_inside(const Task& outer, Task& inner) {
  inner.domain_key_ = outer.domain_key_;
  inner.sequence_ = outer.sequence_;
  inner.history_hash_ = outer.history_hash_;
  inner.envelope_ = outer.envelope_;
  co_await inner.run();
  co_await Until([&inner] { return inner.close(); });
}

void StagingSelector::label(Task& outer, const Task& inner) {
  outer.transport_ = inner.transport_;
  outer.transport_team_ = inner.transport_team_;
  outer.algorithm_ = inner.algorithm_;
}

}  // namespace stretto
