#include "select/score_table.h"

#include <fmt/core.h>

#include <algorithm>

namespace stretto {
namespace {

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

void add_candidates(const Bid& bid, std::size_t place, std::vector<Candidate>& candidates) {
  if (bid.score == 0) {
    return;
  }
  for (const Bid::Pick& pick : bid.picks) {
    const auto first_worse =
        std::find_if(candidates.begin(), candidates.end(),
                     [&](const Candidate& other) { return other.score < bid.score; });
    candidates.insert(first_worse, {place, pick.algorithm, bid.score});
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
  for (std::size_t memory = 0; memory < memory_kind_count; ++memory) {
    for (std::size_t place = 0; place < offers.size(); ++place) {
      const Bid bid =
          bid_of(offers[place], {Op::alltoallv, static_cast<MemoryKind>(memory), 0, team_size});
      if (bid.one_sided != nullptr && bid.score > one_sided_[memory].score) {
        one_sided_[memory] = {place, bid.one_sided, bid.score};
      }
    }
  }
}

ScoreTable::Bands ScoreTable::make_bands(std::span<const Offer> offers, Situation situation) {
  // Most pairs of operation and memory have no algorithm, and need no walk through the rules.
  if (std::all_of(offers.begin(), offers.end(),
                  [&](const Offer& offer) { return bid_of(offer, situation).picks.empty(); })) {
    return {{unlimited, {}}};
  }
  Bands bands;
  for (const std::uint64_t end : band_ends(offers, situation.op)) {
    situation.size = end;
    std::vector<Candidate> candidates;
    for (std::size_t place = 0; place < offers.size(); ++place) {
      add_candidates(bid_of(offers[place], situation), place, candidates);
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
