// Measures how long after a fault the last survivor has its error. Each trial is checked as in the
// tests, and the scenarios take turns.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "faults/scenarios.h"

namespace stretto::test {
namespace {

TEST(Benchmark, FaultDelays) {
  std::vector<const Scenario*> scenarios;
  for (const Scenario& scenario : all_scenarios()) {
    if (const char* skip_reason = scenario.skip_reason()) {
      fmt::print("{} is left out: {}\n", scenario.name, skip_reason);
    } else {
      scenarios.push_back(&scenario);
    }
  }

  std::map<std::pair<const Scenario*, FaultKind>, std::vector<double>> delays;
  for (const unsigned seed : trial_seeds(20)) {
    for (const Scenario* scenario : scenarios) {
      for (const FaultKind fault : scenario->faults) {
        delays[{scenario, fault}].push_back(run_trial(fault, scenario->prepare, seed));
        ASSERT_FALSE(HasFailure()) << scenario->name << ", " << name_of(fault);
      }
    }
  }

  fmt::print("| Scenario | Fault | Median, s | Longest, s |\n|---|---|--:|--:|\n");
  for (auto& [series, seconds] : delays) {
    std::ranges::sort(seconds);
    fmt::print("| `{}` | {} | {:.3f} | {:.3f} |\n", series.first->name, name_of(series.second),
               seconds[seconds.size() / 2], seconds.back());
  }
}

}  // namespace
}  // namespace stretto::test
