// Ranks that are killed, stopped or cut off, in each scenario.
#include <gtest/gtest.h>

#include "faults/scenarios.h"

namespace stretto::test {
namespace {

struct Series {
  const Scenario* scenario;
  FaultKind fault;
};

void PrintTo(const Series& series, std::ostream* out) {
  *out << series.scenario->name << '_' << name_of(series.fault);
}

std::vector<Series> all_series() {
  std::vector<Series> all;
  for (const Scenario& scenario : all_scenarios()) {
    for (const FaultKind fault : scenario.faults) {
      all.push_back({&scenario, fault});
    }
  }
  return all;
}

using Survivors = testing::TestWithParam<Series>;
INSTANTIATE_TEST_SUITE_P(Trials, Survivors, testing::ValuesIn(all_series()),
                         testing::PrintToStringParamName());

TEST_P(Survivors, FailInTimeAndGoOn) {
  if (const char* skip_reason = GetParam().scenario->skip_reason()) {
    GTEST_SKIP() << skip_reason;
  }
  run_trials(GetParam().fault, GetParam().scenario->prepare);
}

}  // namespace
}  // namespace stretto::test
