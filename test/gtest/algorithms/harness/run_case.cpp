#include "algorithms/harness/run_case.h"

namespace stretto::test {
namespace {

void require_choice(const Trial& trial, std::string_view choice) {
  const std::string chosen = trial.choice();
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

Trials::Trials(const Case& test, const TeamHandles& team, std::string_view choice)
    : random_(mix(test.seed, "posts")) {
  for (Rank rank = 0; rank < test.size; ++rank) {
    Trial& trial = trials_.emplace_back(test, rank);
    trial.init(team.at(test.active_set.value_or(ActiveSet()).team_rank(rank)));
    require_choice(trial, choice);
  }
}

void Trials::post(Job& job) {
  std::vector<Rank> waiting = all_ranks(static_cast<Rank>(trials_.size()));
  while (!waiting.empty()) {
    std::swap(waiting[random_.below(waiting.size())], waiting.back());
    launch::check(trials_[waiting.back()].post(), "posting");
    waiting.pop_back();
    if (random_.one_in(1 + trials_.size() / 8)) {
      job.progress();
    }
  }
}

bool Trials::have_ended() const {
  return std::ranges::none_of(trials_,
                              [](const Trial& trial) { return trial.status() == UCC_INPROGRESS; });
}

void Trials::verify() {
  for (Trial& trial : trials_) {
    trial.verify();
  }
}

void run_case(Job& job, const TeamHandles& team, const Case& test, std::string_view choice) {
  naming_the_case(test, choice, [&] {
    Trials trials(test, team, choice);
    for (unsigned run = 0; run < test.runs; ++run) {
      job.network().change_weather();
      trials.post(job);
      job.progress_until([&] { return trials.have_ended(); });
      trials.verify();
      job.require_quiet();
    }
  });
}

void run_case(const launch::Member& member, const Case& test, std::string_view choice,
              const Allocator& allocate) {
  naming_the_case(test, choice, [&] {
    Trial trial(test, member.rank(), allocate);
    trial.init(member.team());
    require_choice(trial, choice);
    for (unsigned run = 0; run < test.runs; ++run) {
      launch::check(trial.post(), "posting");
      member.wait(trial.request());
      trial.verify();
    }
  });
}

}  // namespace stretto::test
