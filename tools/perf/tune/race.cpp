#include "perf/tune/race.h"

#include <algorithm>
#include <cmath>

#include "perf/flow.h"

namespace stretto::perf {
namespace {

constexpr double microseconds_per_round = 3000;
constexpr double fewest_calls = 5;
constexpr double max_calls = 500;

constexpr std::size_t rounds_before_dropping = 3;
constexpr double hopeless_slowdown = 1.5;

// Even its best round is far behind another's worst.
bool is_hopeless(const Rounds& one, std::span<const Rounds> all) {
  return std::any_of(all.begin(), all.end(), [&](const Rounds& other) {
    return !other.empty() && *std::min_element(one.begin(), one.end()) >
                                 hopeless_slowdown * *std::max_element(other.begin(), other.end());
  });
}

}  // namespace

Runner::Runner(const Family& family, Options options, const ucc_oob_coll_t& oob,
               unsigned local_rank, const launch::MemberOptions& settings)
    : family_(family),
      given_(std::move(options)),
      options_(given_),
      job_(options_, oob, local_rank, settings) {
  job_.results().silent = true;
}

void Runner::prepare(std::optional<std::uint64_t> count) {
  options_ = given_;
  // Ranks leave a barrier a hop apart, and that skew can decide a race of short calls. Those
  // without a root keep the ranks in step by themselves.
  options_.back_to_back = flow_of(op_named(given_.operation)).rooting == Rooting::none;
  if (count) {
    options_.generator.clear();
    options_.first_count = options_.last_count = *count;
  }
  options_.warmup = 2;
  options_.iterations = 3;
  job_.results().rows.clear();
  choice_ = run().back().choice;
  job_.results().rows.clear();
  options_.check = false;
}

double Runner::time_round() {
  const std::span<const Result> sweep = run();
  double logarithms = 0;
  for (const Result& row : sweep) {
    logarithms += std::log(time_of(row));
  }
  return std::exp(logarithms / static_cast<double>(sweep.size()));
}

// Back to back, the ranks take turns at waiting, which only a mean over the calls evens out.
double Runner::time_of(const Result& row) const {
  return options_.back_to_back ? row.greatest : row.median;
}

// The family makes new host buffers each time, so where they happen to lie counts as noise.
std::span<const Result> Runner::run() {
  const std::size_t before = rows().size();
  job_.results().header.clear();
  family_.run(job_);
  size_next_round(rows().back().median);
  return std::span(rows()).subspan(before);
}

// Every round does this, since the first calls can be slow, as when peers map a GPU buffer. Rounds
// sized by those alone would be too short to get past such a start.
void Runner::size_next_round(double microseconds_per_call) {
  const double calls =
      std::clamp(microseconds_per_round / microseconds_per_call, fewest_calls, max_calls);
  options_.iterations = given_.iterations.value_or(static_cast<std::uint64_t>(calls));
  options_.warmup = given_.warmup.value_or(*options_.iterations / 4 + 2);
}

std::vector<Rounds> race(std::span<Runner* const> runners, std::size_t kept) {
  std::vector<Runner*> running(runners.begin(), runners.end());
  std::vector<Rounds> times(runners.size());
  for (std::size_t round = 0; round < rounds_per_size; ++round) {
    for (std::size_t turn = 0; turn < running.size(); ++turn) {
      const std::size_t place = (round + turn) % running.size();
      if (running[place] != nullptr) {
        times[place].push_back(running[place]->time_round());
      }
    }
    for (std::size_t place = 0; round + 1 == rounds_before_dropping && place < running.size();
         ++place) {
      if (running[place] != nullptr && place != kept && is_hopeless(times[place], times)) {
        running[place] = nullptr;
      }
    }
  }
  return times;
}

}  // namespace stretto::perf
