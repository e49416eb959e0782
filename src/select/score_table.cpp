#include "select/score_table.h"

#include <fmt/format.h>

#include <algorithm>

namespace stretto {
namespace {

// The sizes after which some rule starts or stops applying, ending with `unlimited`.
std::vector<std::uint64_t> range_ends(std::span<const TransportScores> tls, Op op) {
  std::vector<std::uint64_t> ends{unlimited};
  for (const TransportScores& tl : tls) {
    for (const auto* rules : {&tl.default_rules, &tl.user_rules}) {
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

void add_candidates(const CallScore& scored, std::size_t index,
                    std::vector<Candidate>& candidates) {
  if (scored.score == 0) {
    return;
  }
  for (const CallScore::Choice& choice : scored.choices) {
    const auto first_worse =
        std::find_if(candidates.begin(), candidates.end(),
                     [&](const Candidate& other) { return other.score < scored.score; });
    candidates.insert(first_worse, {index, choice.algorithm, scored.score, scored.has_user_rule});
  }
}

}  // namespace

ScoreTable::ScoreTable(std::span<const TransportScores> tls, Rank team_size) {
  for (const TransportScores& tl : tls) {
    transports_.push_back(tl.transport);
  }
  for (std::size_t op = 0; op < op_count; ++op) {
    for (std::size_t memory = 0; memory < memory_kind_count; ++memory) {
      ranges_[op][memory] =
          make_ranges(tls, {static_cast<Op>(op), static_cast<MemoryKind>(memory), 0, team_size});
    }
  }
  for (std::size_t memory = 0; memory < memory_kind_count; ++memory) {
    for (std::size_t index = 0; index < tls.size(); ++index) {
      const CallScore scored =
          score_call(tls[index], {Op::alltoallv, static_cast<MemoryKind>(memory), 0, team_size});
      if (scored.one_sided != nullptr && scored.score > one_sided_[memory].score) {
        one_sided_[memory] = {index, scored.one_sided, scored.score};
      }
    }
  }
}

ScoreTable::SizeRanges ScoreTable::make_ranges(std::span<const TransportScores> tls,
                                               SelectionKey key) {
  // Most pairs of operation and memory have no algorithm, and need no walk through the rules.
  if (std::all_of(tls.begin(), tls.end(),
                  [&](const TransportScores& tl) { return score_call(tl, key).choices.empty(); })) {
    return {{unlimited, {}}};
  }
  SizeRanges ranges;
  for (const std::uint64_t end : range_ends(tls, key.op)) {
    key.size = end;
    std::vector<Candidate> candidates;
    for (std::size_t index = 0; index < tls.size(); ++index) {
      add_candidates(score_call(tls[index], key), index, candidates);
    }
    if (!ranges.empty() && ranges.back().candidates == candidates) {
      ranges.back().last_size = end;
    } else {
      ranges.push_back({end, std::move(candidates)});
    }
  }
  return ranges;
}

std::string ScoreTable::describe() const {
  std::string text;
  for (std::size_t op = 0; op < op_count; ++op) {
    for (std::size_t memory = 0; memory < memory_kind_count; ++memory) {
      std::string line;
      const Candidate* previous = nullptr;
      std::uint64_t start = 0;
      for (const SizeRange& range : ranges_[op][memory]) {
        const Candidate* best = range.candidates.empty() ? nullptr : range.candidates.data();
        if (best != nullptr && (previous == nullptr || best->algorithm != previous->algorithm ||
                                best->transport_index != previous->transport_index ||
                                best->score != previous->score)) {
          line +=
              fmt::format(" {{from {}: tl/{} {}, score {}}}", start,
                          transports_[best->transport_index], best->algorithm->name, best->score);
        } else if (best == nullptr && previous != nullptr) {
          line += fmt::format(" {{from {}: none}}", start);
        }
        previous = best;
        start = range.last_size + 1;
      }
      if (!line.empty()) {
        text += fmt::format("\n  {} on {}{}", op_names[op], memory_kind_names[memory], line);
      }
    }
  }
  return text;
}

}  // namespace stretto
