// Runs a Case on all ranks and checks it, on a Job or on real processes.
// Whatever goes wrong is thrown, which fails the test with the message.
#pragma once

#include "algorithms/harness/checked_call.h"
#include "algorithms/harness/job.h"
#include "launch/member.h"

namespace stretto::test {

// The checked calls of all ranks for one case, on a job's team.
class CheckedCalls : NonMovable {
 public:
  // Initialises the requests. Each must have made a `choice` such as "test/ring" or "hier/".
  CheckedCalls(const Case& test, const TeamHandles& team, std::string_view choice = {});

  CheckedCall& operator[](Rank rank) { return checked_calls_[rank]; }
  auto begin() { return checked_calls_.begin(); }
  auto end() { return checked_calls_.end(); }

  // Ranks post in a random order, with progress in between.
  void post(Job& job);
  bool have_ended() const;
  void verify();

 private:
  Random random_;
  std::deque<CheckedCall> checked_calls_;
};

// Each runs the case as often as it says, and verifies every run.
void run_case(Job& job, const TeamHandles& team, const Case& test, std::string_view choice = {});
inline void run_case(Job& job, const Case& test, std::string_view choice = {}) {
  run_case(job, job.world(), test, choice);
}
void run_case(const launch::Member& member, const Case& test, std::string_view choice = {},
              const Allocator& allocate = {});

}  // namespace stretto::test
