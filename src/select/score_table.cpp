#include "select/score_table.h"

#include <fmt/core.h>

#include <algorithm>

namespace stretto {
namespace {

const TuneRule* rule_for(const std::vector<TuneRule>& rules, const Situation& situation) {
  const auto found = std::find_if(rules.begin(), rules.end(),
                                  [&](const TuneRule& rule) { return rule.covers(situation); });
  return found == rules.end() ? nullptr : &*found;
}

// The sizes after which some rule starts or stops applying, ending with `unlimited`.
std::vector<std::uint64_t> band_ends(std::span<const Offer> offers, Op op) {
  std::vector<std::uint64_t> ends{unlimited};
  for (const Offer& offer : offers) {
    for (const auto* rules : {&offer.default_rules, &offer.user_rules}) {
      for (const TuneRule& rule : *rules) {
        for (const Interval& sizes : rule.sizes) {
          if ((rule.ops >> static_cast<unsigned>(op) & 1) != 0) {
            ends.insert(ends.end(), {sizes.first - 1, sizes.last});  // 0 - 1 is `unlimited`.
          }
        }
      }
    }
  }
  std::sort(ends.begin(), ends.end());
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  return ends;
}

// The user's choice comes first, and the transport's own stand behind it in case it declines.
void add_candidates(const Offer& offer, std::size_t place, const Situation& situation,
                    std::vector<Candidate>& candidates) {
  const TuneRule* user = rule_for(offer.user_rules, situation);
  const TuneRule* preset = rule_for(offer.default_rules, situation);
  Score score = preset != nullptr ? preset->score.value_or(offer.score) : offer.score;
  if (user != nullptr) {
    // Naming an algorithm asks for the transport, even where it steps back by default.
    score = user->score.value_or(std::max(score, offer.score));
  }
  if (score == 0) {
    return;
  }

  const auto can_run = [&](const Algorithm* algorithm) {
    return algorithm != nullptr && algorithm->op == situation.op &&
           (algorithm->memory & only(situation.memory)) != 0;
  };
  const auto chosen_by = [&](const TuneRule* rule) {
    return rule != nullptr ? rule->algorithm[static_cast<std::size_t>(situation.op)] : nullptr;
  };
  const auto first = std::find_if(offer.algorithms.begin(), offer.algorithms.end(), can_run);
  if (first == offer.algorithms.end()) {
    return;
  }
  for (const Algorithm* algorithm : {chosen_by(user), chosen_by(preset), *first}) {
    if (can_run(algorithm) && !algorithm->runs_as.empty()) {
      algorithm = find_algorithm(offer.algorithms, situation.op, algorithm->runs_as);
    }
    const Candidate candidate{place, algorithm, score};
    if (can_run(algorithm) &&
        std::find(candidates.begin(), candidates.end(), candidate) == candidates.end()) {
      const auto first_worse =
          std::find_if(candidates.begin(), candidates.end(),
                       [&](const Candidate& other) { return other.score < score; });
      candidates.insert(first_worse, candidate);
    }
  }
}

}  // namespace

ScoreTable::ScoreTable(std::span<const Offer> offers, Rank team_size) {
  for (const Offer& offer : offers) {
    transports_.push_back(offer.transport);
  }
  for (std::size_t op = 0; op < op_count; ++op) {
    for (std::size_t memory = 0; memory < memory_kind_count; ++memory) {
      bands_[op][memory] =
          make_bands(offers, {static_cast<Op>(op), static_cast<MemoryKind>(memory), 0, team_size});
    }
  }
}

ScoreTable::Bands ScoreTable::make_bands(std::span<const Offer> offers, Situation situation) {
  Bands bands;
  for (const std::uint64_t end : band_ends(offers, situation.op)) {
    situation.size = end;
    std::vector<Candidate> candidates;
    for (std::size_t place = 0; place < offers.size(); ++place) {
      add_candidates(offers[place], place, situation, candidates);
    }
    if (!bands.empty() && bands.back().candidates == candidates) {
      bands.back().last_size = end;
    } else {
      bands.push_back({end, std::move(candidates)});
    }
  }
  return bands;
}

std::string ScoreTable::describe() const {
  std::string text;
  for (std::size_t op = 0; op < op_count; ++op) {
    for (std::size_t memory = 0; memory < memory_kind_count; ++memory) {
      std::string line;
      const Candidate* previous = nullptr;
      std::uint64_t start = 0;
      for (const Band& band : bands_[op][memory]) {
        const Candidate* best = band.candidates.empty() ? nullptr : band.candidates.data();
        if (best != nullptr && (previous == nullptr || *best != *previous)) {
          line += fmt::format(" {{from {}: tl/{} {}, score {}}}", start, transports_[best->offer],
                              best->algorithm->name, best->score);
        } else if (best == nullptr && previous != nullptr) {
          line += fmt::format(" {{from {}: none}}", start);
        }
        previous = best;
        start = band.last_size + 1;
      }
      if (!line.empty()) {
        text += fmt::format("\n  {} on {}{}", op_names[op], memory_kind_names[memory], line);
      }
    }
  }
  return text;
}

}  // namespace stretto
