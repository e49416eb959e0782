// Times one operation under several settings against each other.
#pragma once

#include <memory>

#include "perf/family.h"
#include "perf/tune/speedup.h"

namespace stretto::perf {

// A benchmark job with its own context, team and settings, which is timed in rounds. Its functions
// are collective.
class Runner : NonMovable {
 public:
  Runner(const Family& family, Options options, const ucc_oob_coll_t& oob, unsigned local_rank,
         const launch::MemberOptions& settings = {});

  const Job& job() const { return job_; }

  // Takes up one count, or with none the whole sweep.
  void prepare(std::optional<std::uint64_t> count);
  // What the selector takes for it.
  const std::string& choice() const { return choice_; }

  // A few milliseconds of calls. Returns the time of one, or its geometric mean over a sweep.
  double time_round();
  // The figure of a row that counts in a race.
  double time_of(const Result& row) const;

  // Every round since the last `prepare`.
  const std::vector<Result>& rows() const { return job_.results().rows; }

 private:
  std::span<const Result> run();
  void size_next_round(double microseconds_per_call);

  const Family& family_;
  const Options given_;
  Options options_;
  Job job_;
  std::string choice_;
};

// Times the runners in turn, starting each round with another. A null one gets no times. One that
// is far behind after a few rounds gets no more, unless it is at the place `kept`.
std::vector<Rounds> race(std::span<Runner* const> runners, std::size_t kept);

}  // namespace stretto::perf
