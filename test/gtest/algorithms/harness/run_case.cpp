#include "algorithms/harness/run_case.h"

namespace stretto::test {
namespace {

void require_choice(const CheckedCall& checked_call, std::string_view choice) {
  const std::string chosen = checked_call.choice();
  const bool names_only_transport = choice.empty() || choice.ends_with('/');
  require(names_only_transport ? chosen.starts_with(choice) : chosen == choice,
          "{} was chosen, and not {}", chosen, choice);
}

template <class Run>
void naming_the_case(const Case& test, std::string_view choice, Run run) {
  try {
    run();
  } catch (const std::exception& error) {
    fail(UCC_ERR_NO_MESSAGE, "{} {}: {}", choice, test.describe(), error.what());
  }
}

}  // namespace

CheckedCalls::CheckedCalls(const Case& test, const TeamHandles& team, std::string_view choice)
    : random_(mix(test.seed, "posts")) {
  for (Rank rank = 0; rank < test.size; ++rank) {
    CheckedCall& checked_call = checked_calls_.emplace_back(test, rank);
    checked_call.init(team.at(test.active_set.value_or(ActiveSet()).team_rank(rank)));
    require_choice(checked_call, choice);
  }
}

void CheckedCalls::post(Job& job) {
  std::vector<Rank> waiting = all_ranks(static_cast<Rank>(checked_calls_.size()));
  while (!waiting.empty()) {
    std::swap(waiting[random_.below(waiting.size())], waiting.back());
    launch::check(checked_calls_[waiting.back()].post(), "posting");
    waiting.pop_back();
    if (random_.one_in(1 + checked_calls_.size() / 8)) {
      job.progress();
    }
  }
}

bool CheckedCalls::have_ended() const {
  return std::ranges::none_of(checked_calls_, [](const CheckedCall& checked_call) {
    return checked_call.status() == UCC_INPROGRESS;
  });
}

void CheckedCalls::verify() {
  for (CheckedCall& checked_call : checked_calls_) {
    checked_call.verify();
  }
}

void run_case(Job& job, const TeamHandles& team, const Case& test, std::string_view choice) {
  naming_the_case(test, choice, [&] {
    CheckedCalls checked_calls(test, team, choice);
    for (unsigned run = 0; run < test.runs; ++run) {
      job.network().randomize_timing();
      checked_calls.post(job);
      job.progress_until([&] { return checked_calls.have_ended(); });
      checked_calls.verify();
      job.require_quiet();
    }
  });
}

void run_case(const launch::Member& member, const Case& test, std::string_view choice,
              const Allocator& allocate) {
  naming_the_case(test, choice, [&] {
    CheckedCall checked_call(test, member.rank(), allocate);
    checked_call.init(member.team());
    require_choice(checked_call, choice);
    for (unsigned run = 0; run < test.runs; ++run) {
      launch::check(checked_call.post(), "posting");
      member.wait(checked_call.request());
      checked_call.verify();
    }
  });
}

}  // namespace stretto::test
