#pragma once

#include <vector>

#include "perf/statistics.h"

namespace stretto::test {

// The median of `measure(way)` for each of several ways. Each round begins with another way, and
// the first round is a warm-up.
template <class Measure>
std::vector<double> interleaved_medians(std::size_t ways, std::size_t rounds, Measure measure) {
  std::vector<std::vector<double>> samples(ways);
  for (std::size_t round = 0; round <= rounds; ++round) {
    for (std::size_t turn = 0; turn < ways; ++turn) {
      const std::size_t way = (round + turn) % ways;
      if (const double sample = measure(way); round > 0) {
        samples[way].push_back(sample);
      }
    }
  }
  std::vector<double> medians;
  medians.reserve(ways);
  for (const std::vector<double>& of_way : samples) {
    medians.push_back(perf::median_of(of_way));
  }
  return medians;
}

}  // namespace stretto::test
