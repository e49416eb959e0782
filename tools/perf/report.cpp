#include "perf/report.h"

#include <stretto/request.h>

#include <algorithm>
#include <cstdio>

namespace stretto::perf {

void print_field(const Job& job, std::string_view name, std::string_view value) {
  if (job.rank() == 0) {
    fmt::print("{:<23} {}\n", fmt::format("{}:", name), value);
  }
}

void print_placement(const Job& job) {
  print_field(job, "Ranks", std::to_string(job.size()));
  if (job.options().on_gpu()) {
    print_field(job, "GPUs on this machine", fmt::format("{} x {}", Gpu::count(), Gpu::name()));
  }
  print_field(job, "Buffers", job.options().library_memory ? "library" : "ordinary");
}

std::string choice_of(ucc_coll_req_h request) {
  const char* transport = nullptr;
  const char* algorithm = nullptr;
  launch::check(stretto_request_choice(request, &transport, &algorithm), "describing a request");
  return fmt::format("tl/{} {}", transport, algorithm);
}

void print_table_head(const Job& job) {
  if (job.rank() != 0) {
    return;
  }
  const bool bandwidth = job.options().bandwidth;
  fmt::print("\n{:>12}{:>12}{:>24}{:>{}}  Algorithm\n", "Count", "Size", "Time, us",
             bandwidth ? "Bus Bandwidth, GB/s      " : "", bandwidth ? 48 : 12);
  fmt::print("{:>36}{:>12}{:>12}", "avg", "min", "max");
  if (bandwidth) {
    fmt::print("{:>12}{:>12}{:>12}", "avg", "max", "min");
  }
  fmt::print("\n");
  std::fflush(stdout);
}

double print_row(const Job& job, const Row& row) {
  const auto times = job.gather(row.microseconds);
  const auto [least, greatest] = std::minmax_element(times.begin(), times.end());
  if (job.rank() != 0) {
    return *greatest;
  }
  double average = 0;
  for (const double time : times) {
    average += time / job.size();
  }

  if (row.has_size) {
    fmt::print(" {:>11} {:>11}", row.count, row.bytes);
  } else {
    fmt::print("{0:>12}{0:>12}", "N/A");
  }
  fmt::print(" {:>11.2f} {:>11.2f} {:>11.2f}", average, *least, *greatest);
  if (job.options().bandwidth) {
    for (const double time : {average, *least, *greatest}) {
      fmt::print(" {:>11}",
                 row.has_size ? fmt::format("{:.2f}", row.bus_bytes / time / 1000) : "N/A");
    }
  }
  fmt::print("  {}\n", row.choice);
  std::fflush(stdout);
  return *greatest;
}

}  // namespace stretto::perf
