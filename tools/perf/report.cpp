#include "perf/report.h"

#include <algorithm>
#include <cstdio>

#include "perf/statistics.h"

namespace stretto::perf {
namespace {

// A call is over when its last rank is. The pieces bound the memory that a large team needs.
std::vector<double> slowest_times(const Job& job, std::span<const double> mine) {
  constexpr std::size_t piece = 1024;
  std::vector<double> slowest(mine.size());
  std::vector<double> all;
  for (std::size_t first = 0; first < mine.size(); first += piece) {
    const std::size_t length = std::min(piece, mine.size() - first);
    all.resize(length * job.size());
    launch::oob_allgather(job.member().oob(), &mine[first], all.data(), length * sizeof(double));
    for (std::size_t place = 0; place < all.size(); ++place) {
      double& time = slowest[first + place % length];
      time = std::max(time, all[place]);
    }
  }
  return slowest;
}

const Result& add_result(const Job& job, const Row& row) {
  const std::vector<double> means = job.gather(row.microseconds);
  const std::vector<double> calls = slowest_times(
      job, row.calls.empty() ? std::span(&row.microseconds, 1) : std::span(row.calls));
  return job.results().rows.emplace_back(
      Result{.count = row.count,
             .bytes = row.bytes,
             .has_size = row.has_size,
             .bus_bytes = row.bus_bytes,
             .choice = row.choice,
             .average = mean_of(means),
             .least = *std::min_element(means.begin(), means.end()),
             .greatest = *std::max_element(means.begin(), means.end()),
             .samples = calls.size(),
             .median = median_of(calls),
             .percentile_99 = percentile_of(calls, 99),
             .figures = row.figures,
             .operation = row.operation});
}

std::string line_of(const Options& options, const Result& result) {
  std::string line = result.has_size ? fmt::format(" {:>11} {:>11}", result.count, result.bytes)
                                     : fmt::format("{0:>12}{0:>12}", "N/A");
  const auto times = {result.average, result.least, result.greatest};
  for (const double time : times) {
    line += fmt::format(" {:>11.2f}", time);
  }
  if (options.bandwidth) {
    for (const double time : times) {
      line += fmt::format(" {:>11}", result.has_size
                                         ? fmt::format("{:.2f}", result.bus_bytes / time / 1000)
                                         : "N/A");
    }
  }
  if (options.percentiles) {
    line += fmt::format(" {:>11.2f} {:>11.2f}", result.median, result.percentile_99);
  }
  return fmt::format("{}  {}\n", line, result.choice);
}

}  // namespace

void print_text(const Job& job, std::string_view text) {
  if (job.rank() == 0 && !job.results().silent) {
    fmt::print("{}", text);
    std::fflush(stdout);
  }
}

void print_field(const Job& job, std::string_view name, std::string_view value) {
  job.results().header.emplace_back(name, value);
  print_text(job, fmt::format("{:<23} {}\n", fmt::format("{}:", name), value));
}

void print_placement(const Job& job) {
  print_field(job, "Ranks", std::to_string(job.size()));
  if (job.options().on_gpu()) {
    print_field(job, "GPUs on this machine", fmt::format("{} x {}", Gpu::count(), Gpu::name()));
  }
  print_field(job, "Buffers", job.options().library_memory ? "library" : "ordinary");
}

std::string choice_of(ucc_coll_req_h request) {
  const auto [transport, algorithm] = launch::choice_of(request);
  return fmt::format("tl/{} {}", transport, algorithm);
}

void print_table_head(const Job& job) {
  std::string titles = fmt::format("{:>12}{:>12}{:>24}{:12}", "Count", "Size", "Time, us", "");
  std::string columns = fmt::format("{:>36}{:>12}{:>12}", "avg", "min", "max");
  if (job.options().bandwidth) {
    titles += fmt::format("{:>30}{:6}", "Bus Bandwidth, GB/s", "");
    columns += fmt::format("{:>12}{:>12}{:>12}", "avg", "max", "min");
  }
  if (job.options().percentiles) {
    titles += fmt::format("{:>24}", "Slowest rank, us");
    columns += fmt::format("{:>12}{:>12}", "median", "p99");
  }
  print_text(job, fmt::format("\n{}  Algorithm\n{}\n", titles, columns));
}

const Result& record_row(const Job& job, const Row& row) {
  const Result& result = add_result(job, row);
  if (job.options().percentiles) {
    print_field(job, "99th percentile", fmt::format("{:.2f} us", result.percentile_99));
  }
  if (job.options().bandwidth) {
    print_field(job, "Bus bandwidth",
                fmt::format("{:.2f} GB/s", result.bus_bytes / result.median / 1000));
  }
  return result;
}

double print_row(const Job& job, const Row& row) {
  const Result& result = add_result(job, row);
  print_text(job, line_of(job.options(), result));
  return result.greatest;
}

}  // namespace stretto::perf
