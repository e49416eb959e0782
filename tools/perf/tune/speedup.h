// The arithmetic of --tune: which differences count as wins.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace stretto::perf {

// An algorithm's time in each round. A round times every algorithm once, one after the other.
using Rounds = std::vector<double>;

inline constexpr std::size_t rounds_per_size = 9;

// How many times as fast `one` is as `other`: the median of the rounds' ratios.
double speedup(const Rounds& one, const Rounds& other);

// By 5% or more, and in all rounds but one. An equal algorithm wins so many in 2% of runs.
bool beats(const Rounds& one, const Rounds& other);

// An index into `candidates`. It is `baseline`, which the selector takes now, unless another beats
// it. Among those, the winner of the size before stays while it is close to the best, for fewer
// rules.
std::size_t pick_winner(std::span<const Rounds> candidates, std::size_t baseline,
                        std::optional<std::size_t> previous);

}  // namespace stretto::perf
