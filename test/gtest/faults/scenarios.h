// The layouts and calls on which faults are tried. tl/mlx5's are with its model.
#pragma once

#include "faults/strike.h"

namespace stretto::test {

struct Scenario {
  const char* name;
  std::vector<Blow> blows;
  SetScene set_scene;
  // Returns why this build or machine cannot run it, or null.
  const char* (*obstacle)();
};

const std::vector<Scenario>& all_scenarios();

}  // namespace stretto::test
