#include "select/offer.h"

#include <algorithm>

namespace stretto {
namespace {

const TuneRule* rule_for(const std::vector<TuneRule>& rules, const Situation& situation) {
  const auto found = std::find_if(rules.begin(), rules.end(),
                                  [&](const TuneRule& rule) { return rule.covers(situation); });
  return found == rules.end() ? nullptr : &*found;
}

Bid score_of(const Offer& offer, const TuneRule* user, const TuneRule* preset) {
  if (user != nullptr && user->score) {
    return {*user->score, user};
  }
  // Naming an algorithm asks for the transport, even where it steps back by default.
  if (preset != nullptr && preset->score && (user == nullptr || *preset->score > offer.score)) {
    return {*preset->score, preset};
  }
  return {offer.score};
}

}  // namespace

// The user's choice comes first, and the transport's own stand behind it in case it declines.
Bid bid_of(const Offer& offer, const Situation& situation) {
  const TuneRule* user = rule_for(offer.user_rules, situation);
  const TuneRule* preset = rule_for(offer.default_rules, situation);
  Bid bid = score_of(offer, user, preset);
  if (const Algorithm* named =
          user != nullptr ? user->algorithm[static_cast<std::size_t>(situation.op)] : nullptr;
      named != nullptr && named->is_one_sided) {
    bid.one_sided = named;
  }

  const auto can_run = [&](const Algorithm* algorithm) {
    return algorithm != nullptr && algorithm->op == situation.op &&
           (algorithm->memory & only(situation.memory)) != 0;
  };
  const auto pick = [&](const Algorithm* named, const TuneRule* rule) {
    const Algorithm* algorithm =
        can_run(named) && !named->runs_as.empty()
            ? find_algorithm(offer.algorithms, situation.op, named->runs_as)
            : named;
    if (!can_run(algorithm)) {
      bid.unable.push_back({named, rule});
    } else if (std::none_of(bid.picks.begin(), bid.picks.end(), [&](const Bid::Pick& earlier) {
                 return earlier.algorithm == algorithm;
               })) {
      bid.picks.push_back({algorithm, rule});
    }
  };
  const auto first = std::find_if(offer.algorithms.begin(), offer.algorithms.end(), can_run);
  if (first == offer.algorithms.end()) {
    return bid;
  }
  for (const TuneRule* rule : {user, preset}) {
    if (const Algorithm* named =
            rule != nullptr ? rule->algorithm[static_cast<std::size_t>(situation.op)] : nullptr) {
      pick(named, rule);
    }
  }
  pick(*first, nullptr);
  return bid;
}

}  // namespace stretto
