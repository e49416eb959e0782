// The layouts and calls on which faults are tried. tl/mlx5's are with its model.
#pragma once

#include "faults/fault_injection.h"

namespace stretto::test {

// A named set-up of ranks and calls, with the faults to inject into it.
struct Scenario {
  const char* name;
  std::vector<FaultKind> faults;
  PrepareTrial prepare;
  // Returns why this build or machine cannot run it, or null.
  const char* (*skip_reason)();
};

const std::vector<Scenario>& all_scenarios();

}  // namespace stretto::test
