// The rules of a UCC_TL_<NAME>_TUNE setting. docs/reference/tuning.md has the grammar.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/values.h"
#include "select/algorithm.h"

namespace stretto {

using Score = std::uint32_t;
using AlgorithmList = std::span<const Algorithm* const>;

// The properties of a call that selection depends on.
struct SelectionKey {
  Op op;
  MemoryKind memory;
  std::uint64_t size;
  Rank team_size;
};

// One parsed rule: the calls that it covers, and the score or algorithm that it gives them.
struct STRETTO_EXPORT TuneRule {
  bool covers(const SelectionKey& key) const;

  std::string text;
  std::string origin;
  std::uint32_t ops = ~0U;  // A bit per Op.
  MemoryKinds memory = ~0U;
  std::vector<Interval> sizes{{}};
  std::vector<Interval> team_sizes{{}};
  std::optional<Score> score;
  std::array<const Algorithm*, op_count> algorithm{};  // Null where the rule chooses none.
};

// No two of the rules cover the same call. A mistake fails with a message that starts with
// `origin`, quotes the rule, and lists the valid words.
STRETTO_EXPORT std::vector<TuneRule> parse_tuning(std::string_view text, AlgorithmList algorithms,
                                                  std::string_view origin);

// `word` is the name or the number of one of the algorithms for `op`. Null if it is neither.
const Algorithm* find_algorithm(AlgorithmList algorithms, Op op, std::string_view word);

}  // namespace stretto
