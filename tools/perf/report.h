// The output, in the form of upstream's ucc_perftest. Every rank calls these, and rank 0 prints.
#pragma once

#include <string>
#include <string_view>

#include "perf/job.h"

namespace stretto::perf {

void print_text(const Job& job, std::string_view text);

// One "Name: value" line of the header.
void print_field(const Job& job, std::string_view name, std::string_view value);

// The header's lines on the ranks, the device and who allocated the buffers.
void print_placement(const Job& job);

// Such as "tl/shm pairwise".
std::string choice_of(ucc_coll_req_h request);

// What one rank measured at one size.
struct Row {
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;
  double microseconds = 0;  // The mean time per call.
  double bus_bytes = 0;     // The bus bandwidth is this divided by the time.
  std::string choice;
  bool has_size = true;
  // The time of each call, or of evenly spaced calls. All ranks have the same number of samples.
  std::vector<double> calls = {};
  // Further numbers for --json and --csv, with names such as "copy_gb_per_s".
  std::vector<std::pair<std::string, double>> figures = {};
  std::string operation = {};  // Where it is not that of -c.
};

// Collective: adds the row to the results, for a family that prints a table of its own. What -F
// and --percentiles ask for is printed as fields.
const Result& record_row(const Job& job, const Row& row);

void print_table_head(const Job& job);

// Collective: records the row and prints it. Returns the greatest of the ranks' means.
double print_row(const Job& job, const Row& row);

}  // namespace stretto::perf
