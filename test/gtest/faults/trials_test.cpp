// Ranks that are killed, stopped or cut off, in each scenario.
#include <gtest/gtest.h>

#include "faults/scenarios.h"

namespace stretto::test {
namespace {

struct Series {
  const Scenario* scenario;
  Blow blow;
};

void PrintTo(const Series& series, std::ostream* out) {
  *out << series.scenario->name << '_' << name_of(series.blow);
}

std::vector<Series> all_series() {
  std::vector<Series> all;
  for (const Scenario& scenario : all_scenarios()) {
    for (const Blow blow : scenario.blows) {
      all.push_back({&scenario, blow});
    }
  }
  return all;
}

using Survivors = testing::TestWithParam<Series>;
INSTANTIATE_TEST_SUITE_P(Trials, Survivors, testing::ValuesIn(all_series()),
                         testing::PrintToStringParamName());

TEST_P(Survivors, FailInTimeAndGoOn) {
  if (const char* obstacle = GetParam().scenario->obstacle()) {
    GTEST_SKIP() << obstacle;
  }
  run_trials(GetParam().blow, GetParam().scenario->set_scene);
}

}  // namespace
}  // namespace stretto::test
