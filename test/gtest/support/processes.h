// The rig of every test that runs on real processes: it starts the ranks, and waits for them.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <functional>

#include "base/descriptor.h"
#include "build_config.h"
#include "launch/member.h"

#ifdef HAVE_UCX
#define SKIP_WITHOUT_UCX() static_cast<void>(0)
#else
#define SKIP_WITHOUT_UCX() GTEST_SKIP() << "this build has no UCX"
#endif

namespace stretto::test {

using launch::Member;
using launch::MemberOptions;
using launch::oob_barrier;

using RankBody = std::function<void(const ucc_oob_coll_t&)>;

// Forks `ranks` processes that each run `body`. A failed EXPECT or ASSERT, an exception or a crash
// on any of them fails the test, and so does a hang. UCX is kept to loopback and shared memory.
void on_processes(unsigned ranks, const MemberOptions& options,
                  const std::function<void(Member&)>& body);

// The same for a body that opens the library itself.
void on_bare_processes(unsigned ranks, const RankBody& body, launch::LaunchOptions options = {});

// How the processes of a test ended.
struct Exits {
  int status;       // As `launch::run_local_ranks` returns it.
  unsigned passed;  // The ranks that ended `body`, or called `report_pass`, with no failed check.
};

// The same again, but the others go on when one has ended, and the caller judges the outcome.
Exits on_processes_that_may_die(unsigned ranks, double deadline_seconds, const RankBody& body);
// For one of those ranks, just before it ends itself.
void report_pass();

// For a question that would spoil this process. An exception or a crash counts as no.
bool is_true_in_a_child(const std::function<bool()>& question);

// An object that the processes forked after its creation share.
template <class T>
class Shared {
 public:
  T& operator*() const { return *object_; }
  T* operator->() const { return object_; }

 private:
  Mapping memory_{Descriptor::anonymous_file("test", sizeof(T)), 0, sizeof(T)};
  T* object_ = new (memory_.bytes().data()) T{};
};

// Progresses the context, and lets other processes run, until `done`. False if `seconds` pass
// first.
bool progress_until(const Member& member, const std::function<bool()>& done,
                    double seconds = HUGE_VAL);

// A barrier with progress, since a failed call's messages may not all have left yet.
void oob_barrier_with_progress(const Member& member);

// Exempts UCX's own blocks from this process's leak check. UCX 1.13 loses some when a connection is
// cut or cannot be made, and at exit it drops the tables that hold those of an open context.
void exempt_ucx_leaks();

// The number in an environment variable.
std::uint64_t asked_for(const char* variable, std::uint64_t otherwise);
// STRETTO_TEST_DEADLINE.
double deadline_seconds(double otherwise);

}  // namespace stretto::test
