// Seeded trials on real processes: four ranks create a team and run checked calls until a fault is
// injected at a random moment. Each survivor then checks the documented guarantees.
#pragma once

#include <functional>
#include <vector>

#include "launch/member.h"
#include "select/op.h"

namespace stretto::test {

enum class FaultKind : std::uint8_t { kill, stop, cut_link };
const char* name_of(FaultKind fault);

// The first call that failed on a rank.
struct FailedCall {
  double posted_at = 0;  // Of the call that failed.
  std::string message;
  std::function<void()> expect_no_late_write;
};

// The settings of a trial's ranks, and the calls that they run.
struct TrialSetup {
  launch::MemberOptions options;
  std::string transport;  // That must take the calls.
  std::vector<Op> ops;
  std::size_t max_count = 100'000;
  std::function<void(Rank)> enter = [](Rank) {};  // Runs in each rank before it opens the library.
  std::function<void()> cut_link = {};            // Parts ranks 0 and 1 from ranks 2 and 3.
  double earliest = 5e-5;                         // The fault comes between these two, in seconds.
  double latest = 0.05;
  double peer_timeout = 2;
  bool kills_may_be_silent = false;  // Only the peer timeout is then sure to find them.
  // If set, the cut may abort ranks 2 and 3 with a log line that matches. They need not go on.
  const char* tolerated_abort = nullptr;
  // Takes the place of `ops`, and runs until a call fails.
  std::function<FailedCall(const launch::Member&, std::uint64_t seed, double timeout)> other_calls =
      {};
};

inline constexpr Rank trial_ranks = 4;

// Runs one trial, and fails the test unless every promise is kept.
using RunTrial = std::function<void(const TrialSetup&)>;

// Prepares a trial, in a process of its own, and then calls its argument.
using PrepareTrial = std::function<void(const RunTrial&)>;

// Returns the seconds from the fault, or after a stop from the timeout, to the last survivor's
// error.
double run_trial(FaultKind fault, const PrepareTrial& prepare, unsigned seed);

// STRETTO_TEST_TRIALS of them, or `usual`, from STRETTO_TEST_FIRST_TRIAL on.
std::vector<unsigned> trial_seeds(unsigned usual);

// Runs trials until one fails.
void run_trials(FaultKind fault, const PrepareTrial& prepare);

}  // namespace stretto::test
