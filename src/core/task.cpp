#include "core/task.h"

#include <algorithm>

#include "base/clock.h"
#include "core/context.h"
#include "core/team.h"

namespace stretto {

Task::~Task() { team_.live_tasks_ -= owned_call_ ? 1 : 0; }

void Task::check_team() const {
  if (const Error* failure = team_.failure()) [[unlikely]] {
    fail(failure->status(), "the team has failed: {}", failure->what());
  }
}

void Task::begin() noexcept {
  result_ = UCC_INPROGRESS;
  try {
    check_team();
    if (!is_local(call_.op)) {
      sequence_ = team_.take_sequence(call_.lane);
    }
    deadline_ = call_.timeout_seconds > 0 ? now() + call_.timeout_seconds : 0;
    if (call_.staging) {
      call_.staging->before_run();
    }
    steps_ = run();
  } catch (...) {
    record_failure();
  }
}

ucc_status_t Task::advance() noexcept {
  if (result_ == UCC_INPROGRESS) {
    try {
      check_team();
      if (!steps_.advance()) {
        if (deadline_ == 0 || now() < deadline_) {
          return UCC_INPROGRESS;
        }
        fail(UCC_ERR_TIMED_OUT, "timed out after {} s{}", call_.timeout_seconds,
             describe_awaited());
      }
      if (call_.staging) {
        call_.staging->after_run();
      }
      result_ = UCC_OK;
    } catch (...) {
      record_failure();
    }
  }
  if (!close()) {
    return UCC_INPROGRESS;
  }
  steps_ = {};
  return result_;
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

void Task::record_failure() noexcept {
  const Error cause = current_error();
  const Error error(cause.status(), fmt::format("{}: {}", describe(), cause.what()));
  result_ = error.status();
  if (team_.failure() == nullptr) {  // Otherwise the cause has been logged already.
    team_.context().log().error("{}", error.what());
  }
  try {
    throw;
  } catch (const RequestError&) {
    return;
  } catch (...) {
    team_.fail(error);
  }
}

std::string Task::describe() const {
  return fmt::format("{} #{} on rank {} of team {:04x} (tl/{} {})", name_of(call_.op), sequence_,
                     team_.rank(), team_.key() & 0xffff, transport_->name(), algorithm_->name);
}

std::string Task::describe_awaited() const {
  constexpr std::size_t most_named = 8;
  std::vector<Rank> ranks;
  list_awaited(ranks);
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  std::string text;
  for (std::size_t index = 0; index < std::min(ranks.size(), most_named); ++index) {
    text += (index == 0 ? ", waiting for " : ", ") + team_.describe(ranks[index]);
  }
  return ranks.size() > most_named ? fmt::format("{} and {} more", text, ranks.size() - most_named)
                                   : text;
}

}  // namespace stretto
