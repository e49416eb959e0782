// What a run has measured. It is the same on every rank.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace stretto::perf {

// One size. Times are in microseconds.
struct Result {
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;
  bool has_size = true;
  double bus_bytes = 0;
  std::string choice;

  // Over the ranks, of each one's mean.
  double average = 0;
  double least = 0;
  double greatest = 0;

  // Over the calls, of the slowest rank's time for each.
  std::uint64_t samples = 0;
  double median = 0;
  double percentile_99 = 0;

  std::vector<std::pair<std::string, double>> figures;
};

struct Results {
  bool silent = false;  // Nothing is printed.
  std::vector<std::pair<std::string, std::string>> header;
  std::vector<Result> rows;
};

}  // namespace stretto::perf
