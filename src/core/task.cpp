// A task's runs. faults/task_faults.cpp has what happens when one goes wrong.
#include "core/task.h"

#include <algorithm>

#include "base/clock.h"
#include "base/hash.h"
#include "core/staging/staging_selector.h"
#include "core/team.h"

namespace stretto {
namespace {

std::uint32_t extend(std::uint32_t history_hash, std::uint32_t signature) {
  constexpr std::uint32_t odd_factor = 0x9e3779b1;
  return history_hash * odd_factor + signature;
}

}  // namespace

[[gnu::flatten]] Task::~Task() {
  mark_ = 0;
  team_.live_tasks_ -= owned_call_ ? 1 : 0;
  if (fault_state_ != nullptr) [[unlikely]] {
    drop_fault_state();
  }
}

void Task::take_place_in_domain() {
  envelope_ = {};
  if (call_.domain == 0) [[likely]] {
    domain_key_ = team_.ordered_domain_key_;
    sequence_ = team_.next_in_order_.call++;
    history_hash_ = team_.history_hash_ = extend(team_.history_hash_, call_.signature);
    return;
  }
  domain_key_ = mix(team_.key(), call_.domain);
  history_hash_ = call_.signature;
  DomainCounters& next = team_.counters_of(call_.domain);
  sequence_ = matches_by_init(call_.domain) ? call_.init_number : next.call++;
  if (matches_by_init(call_.domain)) {
    envelope_ = {domain_key_, sequence_, history_hash_};
  } else if (call_.moves_nothing) {
    next.empty_calls.add();
  } else if (call_.memory == MemoryKind::host || !runs_on_device()) {
    envelope_ = {domain_key_, next.envelope++, next.empty_calls.sign(history_hash_)};
  }
}

// Not at the post, since an earlier call may have yet to learn whether it is for the device.
void Task::take_envelope() {
  team_.envelope_history_hash_ = extend(team_.envelope_history_hash_, call_.signature);
  DomainCounters& next = team_.next_in_order_;
  envelope_ = {domain_key_, next.envelope++, next.empty_calls.sign(team_.envelope_history_hash_)};
}

Steps Task::start() {
  return team_.late_starters_ == 0 || call_.domain != 0
             ? run_in_envelope()
             : team_.staging_selector_->run_behind_late_starters(*this);
}

// A call without data takes no envelope, since a peer's part may be the replay of a graph.
Steps Task::run_in_envelope() {
  if (call_.moves_nothing) [[unlikely]] {
    if (call_.domain == 0) {
      team_.next_in_order_.empty_calls.add();
    }
    return {};
  }
  if (call_.domain == 0 && !is_local(call_.op) && (!team_.staging_selector_ || !follows_stream()))
      [[likely]] {
    take_envelope();
  }
  return run();
}

void Task::begin() noexcept {
  result_ = UCC_INPROGRESS;
  ends_as_drafted_ = false;
  seen_waiting_at_ = 0;
  try {
    if (fault_state_ != nullptr) [[unlikely]] {
      drop_fault_state();
    }
    if (!is_local(call_.op)) [[likely]] {
      take_place_in_domain();
    }
    if (team_.is_troubled()) [[unlikely]] {
      team_.check(is_expert(call_.op));
    }
    if (call_.timeout_seconds > 0) [[unlikely]] {
      deadline_ = now() + call_.timeout_seconds;
    }
    if (call_.conversion) [[unlikely]] {
      call_.conversion->before_run();
    }
    steps_ = team_.has_slow_start_ ? start_slowly() : start();
  } catch (...) {
    record_failure();
  }
}

ucc_status_t Task::advance() noexcept {
  if (result_ == UCC_INPROGRESS) [[likely]] {
    try {
      if (team_.is_troubled()) [[unlikely]] {
        throw_team_error();
      }
      if (!steps_.advance()) {
        if (deadline_ == 0 || now() < deadline_) {
          return UCC_INPROGRESS;
        }
        fail(UCC_ERR_TIMED_OUT, "timed out after {} s{}", call_.timeout_seconds,
             describe_awaited());
      }
      if (call_.conversion) [[unlikely]] {
        call_.conversion->after_run();
      }
      result_ = UCC_OK;
      if (!ends_as_drafted_) {
        team_.history_.draft(record());
      }
      team_.history_.keep_draft();
    } catch (...) {
      record_failure();
      stop_if_on_stream();
    }
  }
  if (!close()) {
    return UCC_INPROGRESS;
  }
  steps_ = {};
  return result_;
}

[[gnu::flatten]] void Task::draft_success() {
  Record success = record();
  success.status = UCC_OK;
  team_.history_.draft(success);
}

Steps Task::run_nested() {
  begin();
  if (result_ != UCC_INPROGRESS) {
    fail(result_, "{} could not start", describe());
  }
  co_await steps_;
  co_await Until([this] { return close(); });
  steps_ = {};
}

Record Task::record() const {
  const Datatype type = call_.reduction.type();
  return {.domain = call_.domain,
          .agreed_size = call_.agreed_size,
          .transport = transport_,
          .algorithm = algorithm_,
          .sequence = sequence_,
          .envelope = envelope_.sequence,
          .signature = call_.signature,
          .root = call_.root,
          .op = call_.op,
          .memory = call_.memory,
          .datatype = static_cast<std::uint8_t>(std::min<std::size_t>(type.index(), 0xff)),
          .reduction = static_cast<std::uint8_t>(call_.reduction.op()),
          .has_envelope = envelope_.domain_key != 0,
          .status = result_};
}

std::string Task::describe() const {
  return fmt::format("{} #{} on rank {} of team {:04x} (tl/{} {})", name_of(call_.op), sequence_,
                     team_.rank(), team_.key() & 0xffff, transport_->name(), algorithm_->name);
}

}  // namespace stretto
