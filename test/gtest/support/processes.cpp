#include "support/processes.h"

#include <sched.h>

#include <atomic>
#include <cstdlib>

#include "base/clock.h"

static bool are_ucx_leaks_exempt = false;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" STRETTO_EXPORT const char* __lsan_default_suppressions() {
  return are_ucx_leaks_exempt ? "leak:libucs.so" : "";
}

namespace stretto::test {
namespace {

std::atomic<unsigned>* passes = nullptr;

void run_rank(const ucc_oob_coll_t& oob, const RankBody& body) {
  setenv("UCX_NET_DEVICES", "lo", 0);
  SCOPED_TRACE(testing::Message() << "rank " << oob.oob_ep << " of " << oob.n_oob_eps);
  body(oob);
}

}  // namespace

void on_bare_processes(unsigned ranks, const RankBody& body, launch::LaunchOptions options) {
  if (options.deadline_seconds == 0) {
    options.deadline_seconds = deadline_seconds(300);
  }
  const bool had_failed = testing::Test::HasFailure();
  const int status = launch::run_local_ranks(
      ranks,
      [&](const ucc_oob_coll_t& oob) {
        run_rank(oob, body);
        return testing::Test::HasFailure() && !had_failed ? EXIT_FAILURE : EXIT_SUCCESS;
      },
      options);
  EXPECT_EQ(status, 0) << "1: a rank's check failed; 124: the ranks hung; over 128: a signal";
}

void on_processes(unsigned ranks, const MemberOptions& options,
                  const std::function<void(Member&)>& body) {
  on_bare_processes(ranks, [&](const ucc_oob_coll_t& oob) {
    Member member(oob, options);
    body(member);
  });
}

Exits on_processes_that_may_die(unsigned ranks, double deadline_seconds, const RankBody& body) {
  const Shared<std::atomic<unsigned>> passed;
  const int status =
      launch::run_local_ranks(ranks,
                              [&](const ucc_oob_coll_t& oob) {
                                passes = &*passed;
                                run_rank(oob, body);
                                report_pass();
                                return EXIT_SUCCESS;
                              },
                              {.stop_on_failure = false, .deadline_seconds = deadline_seconds});
  return {status, *passed};
}

void report_pass() { *passes += testing::Test::HasFailure() ? 0 : 1; }

bool is_true_in_a_child(const std::function<bool()>& question) {
  return launch::run_local_ranks(1, [&](const ucc_oob_coll_t&) { return question() ? 0 : 1; }) == 0;
}

bool progress_until(const Member& member, const std::function<bool()>& done, double seconds) {
  for (const double deadline = now() + seconds; !done(); sched_yield()) {
    ucc_context_progress(member.context());
    if (now() > deadline) {
      return false;
    }
  }
  return true;
}

void oob_barrier_with_progress(const Member& member) {
  const ucc_oob_coll_t& oob = member.oob();
  char mine = 0;
  std::vector<char> all(member.size());
  void* request = nullptr;
  launch::check(oob.allgather(&mine, all.data(), 1, oob.coll_info, &request), "an OOB barrier");
  progress_until(member, [&] { return oob.req_test(request) != UCC_INPROGRESS; });
  oob.req_free(request);
}

void exempt_ucx_leaks() { are_ucx_leaks_exempt = true; }

std::uint64_t asked_for(const char* variable, std::uint64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoull(text) : otherwise;
}

double deadline_seconds(double otherwise) {
  const char* text = std::getenv("STRETTO_TEST_DEADLINE");
  return text != nullptr ? std::stod(text) : otherwise;
}

}  // namespace stretto::test
