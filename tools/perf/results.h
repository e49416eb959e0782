// What a run has measured. It is the same on every rank.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace stretto::perf {

// The result for one size. Times are in microseconds.
struct Result {
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;
  bool has_size = true;
  double bus_bytes = 0;
  std::string choice;

  // Statistics over the ranks' mean times.
  double average = 0;
  double least = 0;
  double greatest = 0;

  // Statistics over the calls, where a call's time is that of its slowest rank.
  std::uint64_t samples = 0;
  double median = 0;
  double percentile_99 = 0;

  std::vector<std::pair<std::string, double>> figures;
  std::string operation = {};  // Where it is not that of -c.
};

struct Results {
  bool silent = false;  // Nothing is printed.
  std::vector<std::pair<std::string, std::string>> header;
  std::vector<Result> rows;
};

}  // namespace stretto::perf
