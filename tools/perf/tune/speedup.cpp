#include "perf/tune/speedup.h"

#include <algorithm>

#include "perf/statistics.h"

namespace stretto::perf {
namespace {

constexpr double least_speedup = 1.05;

std::vector<double> ratios(const Rounds& one, const Rounds& other) {
  std::vector<double> each(std::min(one.size(), other.size()));
  for (std::size_t round = 0; round < each.size(); ++round) {
    each[round] = other[round] / one[round];
  }
  return each;
}

}  // namespace

double speedup(const Rounds& one, const Rounds& other) { return median_of(ratios(one, other)); }

bool beats(const Rounds& one, const Rounds& other) {
  const std::vector<double> each = ratios(one, other);
  const std::size_t wins =
      std::count_if(each.begin(), each.end(), [](double ratio) { return ratio > 1; });
  return wins + 1 >= rounds_per_size && median_of(each) >= least_speedup;
}

std::size_t pick_winner(std::span<const Rounds> candidates, std::size_t baseline,
                        std::optional<std::size_t> previous) {
  const Rounds& baseline_times = candidates[baseline];
  std::size_t best = baseline;
  for (std::size_t place = 0; place < candidates.size(); ++place) {
    if (beats(candidates[place], baseline_times) &&
        speedup(candidates[place], baseline_times) > speedup(candidates[best], baseline_times)) {
      best = place;
    }
  }
  const bool previous_stays = previous && beats(candidates[*previous], baseline_times) &&
                              speedup(candidates[best], candidates[*previous]) < least_speedup;
  return previous_stays ? *previous : best;
}

}  // namespace stretto::perf
