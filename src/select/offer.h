// What one transport puts forward, and what that comes to for one call.
#pragma once

#include <vector>

#include "select/tuning.h"

namespace stretto {

// In each list of rules, the first that covers a call decides it.
struct Offer {
  std::string_view transport;
  Score score = 0;
  std::vector<const Algorithm*> algorithms;
  std::vector<TuneRule> default_rules;
  std::vector<TuneRule> user_rules;
};

// It points into its offer. A null rule stands for the transport's default.
struct Bid {
  struct Pick {
    const Algorithm* algorithm;
    const TuneRule* rule;
  };

  Score score = 0;  // With zero, the picks are not tried.
  const TuneRule* score_rule = nullptr;
  std::vector<Pick> picks;               // In the order to try them.
  std::vector<Pick> unable;              // Named by a rule, and not for this kind of memory.
  const Algorithm* one_sided = nullptr;  // If the user's rule names such an algorithm.
};

STRETTO_EXPORT Bid bid_of(const Offer& offer, const Situation& situation);

}  // namespace stretto
