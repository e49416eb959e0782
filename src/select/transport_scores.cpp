#include "select/transport_scores.h"

#include <algorithm>

namespace stretto {
namespace {

const TuneRule* rule_for(const std::vector<TuneRule>& rules, const SelectionKey& key) {
  const auto found = std::find_if(rules.begin(), rules.end(),
                                  [&](const TuneRule& rule) { return rule.covers(key); });
  return found == rules.end() ? nullptr : &*found;
}

CallScore score_of(const TransportScores& tl, const TuneRule* user, const TuneRule* preset) {
  if (user != nullptr && user->score) {
    return {*user->score, user};
  }
  // Naming an algorithm asks for the transport, even where its default rules lower its score.
  if (preset != nullptr && preset->score && (user == nullptr || *preset->score > tl.score)) {
    return {*preset->score, preset};
  }
  return {tl.score};
}

}  // namespace

// The user's choice comes first, and the transport's defaults follow in case it declines that one.
CallScore score_call(const TransportScores& tl, const SelectionKey& key) {
  const TuneRule* user = rule_for(tl.user_rules, key);
  const TuneRule* preset = rule_for(tl.default_rules, key);
  CallScore scored = score_of(tl, user, preset);
  scored.has_user_rule = user != nullptr;
  if (const Algorithm* named =
          user != nullptr ? user->algorithm[static_cast<std::size_t>(key.op)] : nullptr;
      named != nullptr && named->is_one_sided) {
    scored.one_sided = named;
  }

  const auto can_run = [&](const Algorithm* algorithm) {
    return algorithm != nullptr && algorithm->op == key.op &&
           (algorithm->memory & only(key.memory)) != 0;
  };
  const auto add_choice = [&](const Algorithm* named, const TuneRule* rule) {
    const Algorithm* algorithm = can_run(named) && !named->runs_as.empty()
                                     ? find_algorithm(tl.algorithms, key.op, named->runs_as)
                                     : named;
    if (!can_run(algorithm)) {
      scored.unsupported.push_back({named, rule});
    } else if (std::none_of(scored.choices.begin(), scored.choices.end(),
                            [&](const CallScore::Choice& earlier) {
                              return earlier.algorithm == algorithm;
                            })) {
      scored.choices.push_back({algorithm, rule});
    }
  };
  const auto first = std::find_if(tl.algorithms.begin(), tl.algorithms.end(), can_run);
  if (first == tl.algorithms.end()) {
    return scored;
  }
  for (const TuneRule* rule : {user, preset}) {
    if (const Algorithm* named =
            rule != nullptr ? rule->algorithm[static_cast<std::size_t>(key.op)] : nullptr) {
      add_choice(named, rule);
    }
  }
  add_choice(*first, nullptr);
  return scored;
}

}  // namespace stretto
