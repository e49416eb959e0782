// A transport's scores and rules, and their evaluation for one call.
#pragma once

#include <vector>

#include "select/tuning.h"

namespace stretto {

// One transport's input to selection: its base score, its algorithms and its TUNE rules. In each
// list of rules, the first that covers a call decides it.
struct TransportScores {
  std::string_view transport;
  Score score = 0;
  std::vector<const Algorithm*> algorithms;
  std::vector<TuneRule> default_rules;
  std::vector<TuneRule> user_rules;
};

// One transport's score and algorithms for one call. It points into the TransportScores that it was
// computed from. A null rule stands for the transport's default.
struct CallScore {
  struct Choice {
    const Algorithm* algorithm;
    const TuneRule* rule;
  };

  Score score = 0;  // With zero, the choices are not tried.
  const TuneRule* score_rule = nullptr;
  bool has_user_rule = false;
  std::vector<Choice> choices;           // In the order to try them.
  std::vector<Choice> unsupported;       // Named by a rule, and not for this kind of memory.
  const Algorithm* one_sided = nullptr;  // Set if the user's rule names a one-sided algorithm.
};

STRETTO_EXPORT CallScore score_call(const TransportScores& tl, const SelectionKey& key);

}  // namespace stretto
