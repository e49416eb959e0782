#include "faults/stall_watch.h"

#include <algorithm>
#include <unordered_set>

#include "base/clock.h"
#include "base/hash.h"
#include "config/core_settings.h"
#include "core/context.h"
#include "core/task/task_fault_state.h"

namespace stretto {
namespace {

// Questions follow at doubling intervals, since a slow peer is far likelier than a wrong one.
constexpr double first_question_seconds = 0.2;
constexpr double longest_between_questions = 2;
constexpr double longest_between_polls = 5;
constexpr std::size_t max_asked = 4;

void fail_for_arguments(Team& team, const ControlMessage& stall, std::string_view own_arguments) {
  team.fail({UCC_ERR_INVALID_PARAM,
             fmt::format("the ranks' arguments differ in call #{}: {} passed {}; {} passed {}",
                         stall.sequence, team.describe(stall.rank), stall.text.data(),
                         team.describe(team.rank()), own_arguments)});
}

void compare_arguments(Team& team, const ControlMessage& stall, const Record& own,
                       bool is_held_back) {
  if (!is_about(stall, own, team.has_captured())) {
    return;
  }
  // Until a GPU call has started, set-up may yet give it to another transport.
  const bool transport_is_open = (is_held_back || stall.is_held_back) &&
                                 own.memory != MemoryKind::host && stall.memory != MemoryKind::host;
  if (transport_is_open ? own.signature != stall.signature
                        : fingerprint_of(own) != stall.fingerprint) {
    fail_for_arguments(team, stall, describe_arguments(own));
  } else if (own.has_envelope && stall.has_envelope && own.envelope != stall.envelope) {
    team.fail({UCC_ERR_INVALID_PARAM,
               fmt::format("the ranks' arguments differ before call #{}: one of {} and {} "
                           "passed no data where the other passed some",
                           stall.sequence, team.describe(stall.rank), team.describe(team.rank()))});
  }
}

}  // namespace

StallWatch::StallWatch(CoreContext& context, PeerWatch& peers)
    : context_(context),
      peers_(peers),
      warning_seconds_(context.config().get(settings::stall_warning)) {}

bool StallWatch::check_faults() {
  const double time = now();
  // A request stalls only while someone advances it, and its caller may be computing.
  const bool is_attended = !context_.on_progress_thread();
  const bool was_left_alone =
      is_attended && time - std::exchange(last_attended_at_, time) > longest_between_polls;
  bool found = false;
  std::unordered_set<const Team*> stalled;  // A team's later requests only wait behind its first.
  std::unordered_set<const Team*> stalled_in_order;  // An open message holds up no collective.
  context_.scheduler().for_each_open_task([&](Task& task) {
    const bool always_advances = task.runs_unattended() || task.is_held_back_;
    if (task.result_ != UCC_INPROGRESS || is_local(task.call().op) ||
        (!is_attended && !always_advances)) {
      return;
    }
    if (task.seen_waiting_at_ == 0 || (was_left_alone && !always_advances)) {
      task.seen_waiting_at_ = time;
    }
    const double waited = time - task.seen_waiting_at_;
    if (waited < first_question_seconds) {
      return;
    }
    TaskFaultState& fault_state = task.fault_state();
    const bool is_first = stalled.insert(&task.team()).second;
    const bool asks = task.call().domain != 0 || stalled_in_order.insert(&task.team()).second;
    if (time >= fault_state.next_question_at && asks) {
      fault_state.next_question_at = time + std::min(waited, longest_between_questions);
      ask_around(task);
      found = true;
    }
    // One that awaits no rank is behind other work on its stream.
    if (is_first && waited >= warning_seconds_ && !task.awaited().empty() &&
        !std::exchange(fault_state.stall_is_logged, true)) {
      context_.log().warn("{}: stalled for {} s{}", task.describe(), warning_seconds_,
                          task.describe_awaited());
    }
  });
  return found;
}

// The next rank is asked too: where all wait, some rank's successor is in a different call.
void StallWatch::ask_around(const Task& task) {
  const Team& team = task.team();
  const Record record = task.record();
  ControlMessage stall{.kind = ControlMessage::Kind::stall,
                       .is_held_back = task.is_held_back_,
                       .has_captured = team.has_captured(),
                       .has_envelope = record.has_envelope,
                       .team = team.key(),
                       .rank = team.rank(),
                       .sequence = record.sequence,
                       .envelope = record.envelope,
                       .signature = record.signature,
                       .memory = record.memory,
                       .empty_calls = EmptyCalls::in(task.envelope().signature),
                       .domain = record.domain,
                       .fingerprint = fingerprint_of(record)};
  stall.set_text(describe_arguments(record));

  const Group& group = task.call().group;
  std::vector<Rank> ranks = task.awaited();
  ranks.resize(std::min(ranks.size(), max_asked));
  if (const Rank next = group.team_rank((group.rank + 1) % group.size);
      std::count(ranks.begin(), ranks.end(), next) == 0) {
    ranks.push_back(next);
  }
  for (const Rank rank : ranks) {
    if (rank != team.rank() && !team.has_lost(rank)) {
      peers_.monitor(team.peer(rank));
      peers_.tell(team.peer(rank), stall);
    }
  }
}

void StallWatch::index_tasks() {
  index_ = {};
  context_.scheduler().for_each_open_task([this](const Task& task) {
    const Record record = task.record();
    index_.push_back({hash_of(task.team().key(), record.domain, record.sequence), &task});
    index_.push_back({hash_of(task.envelope().domain_key, task.envelope().sequence), &task});
  });
  std::sort(index_.begin(), index_.end(),
            [](const IndexEntry& one, const IndexEntry& other) { return one.key < other.key; });
}

std::span<const StallWatch::IndexEntry> StallWatch::tasks_under(std::uint64_t key) const {
  const auto first = std::partition_point(index_.begin(), index_.end(),
                                          [key](const IndexEntry& it) { return it.key < key; });
  return {first,
          std::find_if(first, index_.end(), [key](const IndexEntry& it) { return it.key != key; })};
}

void StallWatch::compare(CoreTeam& team, const ControlMessage& stall) const {
  if (team.refusals().has_run_of(stall, team.has_captured())) {
    team.fail({UCC_ERR_INVALID_PARAM,
               fmt::format("{} waits in call #{}, which was refused on {}",
                           team.describe(stall.rank), stall.sequence, team.describe(team.rank()))});
  }
  for (const Record& own : team.history().latest()) {
    compare_arguments(team, stall, own, /*is_held_back=*/false);
  }
  const std::uint64_t key = goes_by_envelopes(stall, team.has_captured())
                                ? hash_of(mix(team.key(), stall.domain), stall.envelope)
                                : hash_of(team.key(), stall.domain, stall.sequence);
  for (const IndexEntry& open : tasks_under(key)) {
    if (open.task->result_ == UCC_INPROGRESS) {
      compare_arguments(team, stall, open.task->record(), open.task->is_held_back_);
    }
  }
  if (const DomainCounters& next = team.order().counters.of(stall.domain);
      stall.has_envelope && stall.envelope == next.envelope &&
      next.empty_calls.surely_exceed(stall.empty_calls)) {
    fail_for_arguments(team, stall, "no data");
  }
  answer_with_refusal(team, stall);
}

void StallWatch::answer_with_refusal(CoreTeam& team, const ControlMessage& stall) const {
  if (stall.domain == 0 && team.order().has_late_starters()) {
    return;  // The peer may be waiting in one of those.
  }
  if (std::optional<ControlMessage> refusal = team.refusals().answer(
          stall, team.order().counters.of(stall.domain), team.has_captured())) {
    refusal->rank = team.rank();
    peers_.reply_to(stall, *refusal);
  }
}

void StallWatch::compare_refusal(CoreTeam& team, const ControlMessage& refusal) {
  if (team.refusals().lacks(refusal, team.has_captured())) {
    team.fail({refusal.status,
               fmt::format("{} refused a call that {} waits in: {}", team.describe(refusal.rank),
                           team.describe(team.rank()), refusal.text.data())});
  }
}

// Its sender may have run too far ahead to remember the call.
void StallWatch::compare_unasked(std::uint64_t sender_id, const Envelope& envelope) const {
  for (const IndexEntry& open : tasks_under(hash_of(envelope.domain_key, envelope.sequence))) {
    const Task& task = *open.task;
    if (!task.envelope().matches(envelope) ||
        signatures_agree(task.envelope().signature, envelope.signature) ||
        signatures_agree(task.second_signature(), envelope.signature) || is_local(task.call().op)) {
      continue;
    }
    Team& team = task.team();
    team.fail(
        {UCC_ERR_INVALID_PARAM,
         fmt::format("the ranks' arguments differ in call #{} or an earlier one: {} passed "
                     "{}, and {} something else",
                     task.sequence(), team.describe(team.rank()), describe_arguments(task.record()),
                     team.describe(team.rank_of(sender_id).value_or(team.rank())))});
  }
}

}  // namespace stretto
