// What a program sees of faults: aborts, messages, histories, exits and refusals.
#include <fcntl.h>
#include <stretto/memory.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <numeric>
#include <thread>

#include "base/clock.h"
#include "base/process.h"
#include "build_config.h"
#include "faults/forced.h"
#include "support/calls.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr ucc_coll_args_t barrier{.coll_type = UCC_COLL_TYPE_BARRIER};
const Settings quiet{{"LOG_LEVEL", "fatal"}};

std::size_t count_in(const std::string& text, std::string_view word) {
  std::size_t count = 0;
  for (std::size_t at = 0; (at = text.find(word, at)) != std::string::npos; ++at) {
    ++count;
  }
  return count;
}

std::string history_of(ucc_team_h team, stretto_format_t format) {
  char* text = nullptr;
  launch::check(stretto_team_history(team, format, &text), "asking for the history");
  return std::unique_ptr<char, void (*)(void*)>(text, std::free).get();
}

std::string failure_of(ucc_team_h team) {
  const char* message = nullptr;
  stretto_team_status(team, &message);
  return message;
}

void meet(const ucc_oob_coll_t& oob) {
  std::vector<char> all(oob.n_oob_eps + 1);
  launch::oob_allgather(oob, all.data(), &all[1], 1);
}

ucc_coll_args_t between(Rank from, Rank to, std::span<int> values) {
  ucc_coll_args_t message = call_of(UCC_COLL_TYPE_BCAST, values);
  message.mask |= UCC_COLL_ARGS_FIELD_ACTIVE_SET;
  message.root = from;
  message.active_set = {from, static_cast<std::int64_t>(to) - from, 2};
  return message;
}

// Another team of a job's two ranks, which the test destroys.
std::array<ucc_team_h, 2> split(Job& job) {
  std::array<ucc_team_h, 2> team{};
  for (const Rank rank : {0, 1}) {
    ucc_team_create_from_parent(rank, 1, job.world()[rank], &team[rank]);
  }
  job.progress_until(
      [&] { return ucc_team_create_test(team[0]) + ucc_team_create_test(team[1]) == UCC_OK; });
  return team;
}

// A parameter is a value of UCC_NODE_MAP for three ranks.
class Placed : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
#ifndef HAVE_UCX
    if (std::string_view(GetParam()) != "0,0,0") {
      GTEST_SKIP() << "this build has no tl/ucp";
    }
#endif
  }

  static MemberOptions options(const char* level = "fatal") {
    return {{{"NODE_MAP", GetParam()}, {"LOG_LEVEL", level}}};
  }
};
INSTANTIATE_TEST_SUITE_P(Nodes, Placed, testing::Values("0,0,0", "0,0,1"),
                         [](const auto& test) { return test.index == 0 ? "one" : "two"; });

TEST_P(Placed, AnyThreadMayAbortAndAllRanksHearWhy) {
  on_processes(3, options(), [](const Member& member) {
    ASSERT_EQ(member.run(barrier), UCC_OK);
    meet(member.oob());
    std::jthread other;
    if (member.rank() == 1) {
      other = std::jthread(
          [&] { EXPECT_EQ(stretto_team_abort(member.team(), "loss is NaN"), UCC_OK); });
    }
    std::array<int, 1> value{};
    EXPECT_EQ(member.run(between((member.rank() + 1) % 3, member.rank(), value)),
              UCC_ERR_NO_MESSAGE);
    EXPECT_THAT(failure_of(member.team()),
                ContainsRegex("rank 1 \\(.*, pid [0-9]+\\) aborted it: loss is NaN"));
    EXPECT_THAT(lost_ranks(member.team()), ElementsAre());
  });
}

TEST_P(Placed, ADeathReachesRanksThatNeverTalkToIt) {
  on_processes(3, options(), [](const Member& member) {
    // Long enough for the watchers to have had an answer.
    for (const double until = now() + 0.3; now() < until;) {
      ucc_context_progress(member.context());
    }
    meet(member.oob());
    if (member.rank() == 2) {
      _exit(0);
    }
    std::array<int, 1> value{};
    for (Rank from = 0; member.run(between(from, 1 - from, value)) == UCC_OK; from = 1 - from) {
    }
    EXPECT_THAT(failure_of(member.team()), HasSubstr("rank 2 ("));
  });
}

TEST(Death, FailsACallThatOnlySendsWithNoProgress) {
  on_processes(2, {quiet}, [](const Member& member) {
    const pid_t own = getpid();
    std::array<pid_t, 2> pids{};
    launch::oob_allgather(member.oob(), &own, pids.data(), sizeof own);
    if (member.rank() == 1) {
      _exit(0);
    }
    while (!has_exited(pids[1])) {
      usleep(1000);
    }
    usleep(600'000);
    std::array<int, 1> value{};
    EXPECT_EQ(member.run(call_of(UCC_COLL_TYPE_BCAST, value)), UCC_ERR_IO_ERROR);
  });
}

TEST_P(Placed, ARankThatIsDoneMayLeaveInSilenceWithEverythingAlive) {
#ifdef STRETTO_ADDRESS_SANITIZER
  GTEST_SKIP() << "LeakSanitizer reports what UCX holds for a context that is still open";
#endif
  for (const bool destroys_team : {false, true}) {
    const std::string log = log_of([&] {
      on_bare_processes(3, [&](const ucc_oob_coll_t& oob) {
        setenv("UCX_LOG_FILE", "stderr", 1);
        static const Member* member = nullptr;  // It stays reachable, and so is no leak.
        member = new Member(oob, options("warn"));
        ASSERT_EQ(member->run(barrier), UCC_OK);
        std::array<int, 1> value{};
        for (const double until = now() + (oob.oob_ep == 2 ? 0.2 : 0.9); now() < until;) {
          ucc_context_progress(member->context());
          usleep(1000);
        }
        if (oob.oob_ep != 2) {
          EXPECT_EQ(member->run(between(0, 1, value)), UCC_OK);
          EXPECT_EQ(member->run(between(1, 0, value)), UCC_OK);
        } else if (destroys_team) {
          ucc_team_destroy(member->team());
          _exit(0);
        }
      });
    });
    EXPECT_EQ(log, "");
  }
}

TEST(Silence, ARankThatComputesIsNotLostAndOneThatIsStoppedIs) {
#ifndef HAVE_UCX
  GTEST_SKIP() << "this build has no tl/ucp";
#endif
  const MemberOptions options{
      {{"NODE_MAP", "0,1"}, {"PEER_TIMEOUT", "1500ms"}, {"LOG_LEVEL", "fatal"}}};
  on_processes(2, options, [](const Member& member) {
    const pid_t own = getpid();
    std::array<pid_t, 2> pids{};
    launch::oob_allgather(member.oob(), &own, pids.data(), sizeof own);
    usleep(member.rank() == 1 ? 2'200'000 : 0);
    ASSERT_EQ(member.run(barrier), UCC_OK);
    meet(member.oob());
    if (member.rank() == 1) {
      raise(SIGSTOP);
      return;
    }
    EXPECT_EQ(member.run(barrier), UCC_ERR_IO_ERROR);
    EXPECT_THAT(failure_of(member.team()), ContainsRegex("rank 1 .* has not answered for 1.5 s"));
    kill(pids[1], SIGCONT);
  });
}

TEST(Silence, AJobThatIsStoppedAsAWholeLosesNoRank) {
#ifndef HAVE_UCX
  GTEST_SKIP() << "this build has no tl/ucp";
#endif
  on_processes(2, {{{"NODE_MAP", "0,1"}, {"PEER_TIMEOUT", "1500ms"}}}, [](const Member& member) {
    ASSERT_EQ(member.run(barrier), UCC_OK);
    meet(member.oob());
    sigevent waking{.sigev_signo = SIGCONT, .sigev_notify = SIGEV_SIGNAL};
    const itimerspec later{.it_value = {.tv_sec = 2}};
    timer_t timer{};
    ASSERT_EQ(timer_create(CLOCK_MONOTONIC, &waking, &timer), 0);
    ASSERT_EQ(timer_settime(timer, 0, &later, nullptr), 0);
    raise(SIGSTOP);
    usleep(300'000);
    EXPECT_EQ(member.run(barrier), UCC_OK);
  });
}

TEST(Stall, EndsIfTheRankAwaitedHasDestroyedTheTeam) {
  Job job({.size = 2, .settings = quiet});
  std::array<ucc_team_h, 2> team = split(job);
  ucc_team_destroy(team[1]);
  EXPECT_THAT(fail_a_barrier(job, {team[0]}),
              ElementsAre(ContainsRegex("rank 1 \\(.* destroyed the team without making call #0")));
  ucc_team_destroy(team[0]);
}

TEST(LargeTeam, AllHearOfADeadRackThatMostNeverTalkTo) {
  JobOptions options{.size = 150, .settings = quiet};
  for (Rank rank = 0; rank < options.size; ++rank) {
    options.node_map.push_back(std::to_string(rank));
  }
  Job job(options);
  std::vector<Rank> dead(40);
  std::iota(dead.begin(), dead.end(), 60);
  for (const Rank rank : dead) {
    job.network().kill(rank);
  }
  std::array<int, 1> value{};
  ucc_coll_req_h request = start(between(70, 0, value), job.world()[0]);
  for (Rank rank = 0; rank < job.size(); ++rank) {
    if (std::ranges::count(dead, rank) == 0) {
      job.progress_until([&] { return lost_ranks(job.world()[rank]) == dead; },
                         /*patience_seconds=*/20);
      EXPECT_THAT(failure_of(job.world()[rank]), HasSubstr("is lost: it died"));
    }
  }
  EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
}

TEST(Stall, IsNotLoggedWhileTheCallerComputes) {
#ifndef HAVE_UCX
  GTEST_SKIP() << "this build has no tl/ucp";
#endif
  on_processes(2, {{{"NODE_MAP", "0,1"}, {"STALL_WARNING", "200ms"}}}, [](const Member& member) {
    ucc_coll_req_h request = member.rank() == 0 ? start(barrier, member.team()) : nullptr;
    EXPECT_EQ(log_of([] { usleep(700'000); }), "");
    meet(member.oob());
    request = member.rank() == 0 ? request : start(barrier, member.team());
    EXPECT_EQ(member.wait(request), UCC_OK);
    ucc_collective_finalize(request);
  });
}

TEST(Stall, IsLoggedOnceWithTheRanksAwaited) {
  Job job({.size = 2, .settings = {{"STALL_WARNING", "250ms"}}});
  const std::vector requests{start(barrier, job.world()[0]), start(barrier, job.world()[0])};
  const std::string log = log_of([&] {
    for (int nap = 0; nap < 16; ++nap) {
      ucc_context_progress(job.context(0));
      usleep(50'000);
    }
  });
  EXPECT_THAT(log,
              ContainsRegex("barrier #0 on rank 0 .* stalled for 0.25 s, waiting for rank 1 \\("));
  EXPECT_EQ(count_in(log, "\n"), 1U);
  EXPECT_THAT(history_of(job.world()[0], STRETTO_FORMAT_TEXT),
              ContainsRegex("#1 barrier.*progress"));

  for (ucc_coll_req_h request :
       {start(barrier, job.world()[1]), start(barrier, job.world()[1]), requests[0], requests[1]}) {
    job.progress_until([&] { return ucc_collective_test(request) == UCC_OK; });
    ucc_collective_finalize(request);
  }
}

TEST(History, HoldsTheLatestCallsAndIsLoggedOnFailure) {
  for (const char* format : {"text", "json", "none"}) {
    Job job({.size = 2, .settings = {{"HISTORY_FORMAT", format}}});
    for (std::size_t count = 1; count <= 20; ++count) {
      run_case(job, {.op = Op::reduce, .size = 2, .root = 1, .count = count});
    }
    stretto_team_abort(job.world()[1], "\"quoted\"\n\xff");
    const std::string log = log_of([&] {
      fail_a_barrier(job, {job.world()[0]});
      fail_a_barrier(job, {job.world()[0]});
    });
    EXPECT_EQ(count_in(log, "barrier #20 on rank 0"), 1U);
    EXPECT_EQ(count_in(log, "#19 reduce of size 80, root 1, int32 sum"), format[0] == 't');
    EXPECT_EQ(count_in(log, "\"operations\":["), format[0] == 'j');

    const auto report = nlohmann::json::parse(history_of(job.world()[0], STRETTO_FORMAT_JSON));
    EXPECT_THAT(report["failure"].get<std::string>(), HasSubstr("\"quoted\"\n\xef\xbf\xbd"));
    ASSERT_EQ(report["operations"].size(), 16U);
    EXPECT_EQ(report["operations"][0]["size"], 7 * 4);
    EXPECT_EQ(report["operations"][0]["status"], UCC_OK);
    EXPECT_EQ(report["operations"][15]["status"], UCC_ERR_NO_MESSAGE);
  }
}

TEST(Recovery, WhatAFailedTeamLeftBehindIsDropped) {
  Job job({.size = 2, .settings = quiet});
  const std::array team = split(job);
  ucc_coll_req_h lonely = start(barrier, team[0]);
  stretto_team_abort(team[0], nullptr);
  job.progress_until_standstill();
  EXPECT_GT(job.network().unclaimed_messages(), 0U);
  ucc_collective_finalize(lonely);
  std::ranges::for_each(team, ucc_team_destroy);
  job.progress_until([&] { return job.network().unclaimed_messages() == 0; },
                     /*patience_seconds=*/20);
}

TEST(Setup, AnOobThatNeverAnswersTimesOut) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    if (oob.oob_ep == 0) {
      const std::string log = log_of(
          [&] { EXPECT_THROW(Member(oob, {{{"SETUP_TIMEOUT", "50ms"}}}), launch::StatusError); });
      EXPECT_THAT(log, HasSubstr("UCC_SETUP_TIMEOUT"));
    }
  });
}

// Expects an error status and one line, which stretto_last_error repeats.
void expect_refusal(const std::function<ucc_status_t()>& call, std::string_view cause) {
  const std::string log = log_of([&] { EXPECT_LT(call(), UCC_OK) << cause; });
  EXPECT_EQ(count_in(log, "\n"), 1U) << log;
  EXPECT_THAT(log, HasSubstr(stretto_last_error()));
  EXPECT_THAT(stretto_last_error(), HasSubstr(std::string(cause)));
}

TEST(Misuse, HandlesAreRefusedAfterTheirEnd) {
  on_bare_processes(1, [](const ucc_oob_coll_t& oob) {
    std::optional<Member> member(std::in_place, oob);
    ucc_context_h context = member->context();
    ucc_team_h team = member->team();
    ucc_lib_h lib = member->lib();
    ucc_coll_req_h request = start(barrier, team);
    ASSERT_EQ(ucc_collective_finalize(request), UCC_OK);
#ifndef STRETTO_ADDRESS_SANITIZER  // Its pool keeps nothing, so that it can report this itself.
    expect_refusal([&] { return ucc_collective_post(request); }, "has been finalized");
    expect_refusal([&] { return ucc_collective_finalize(request); }, "has been finalized");
#endif
    expect_refusal([&] { return stretto_team_lost_ranks(team, nullptr, 1, nullptr); },
                   "ranks is NULL");
    expect_refusal([&] { return stretto_team_history(team, STRETTO_FORMAT_TEXT, nullptr); },
                   "text is NULL");
    expect_refusal([&] { return stretto_team_abort(nullptr, ""); }, "the team is NULL");
    member.reset();

    ucc_coll_args_t args = barrier;
    ucc_lib_attr_t attributes{};
    expect_refusal([&] { return ucc_collective_init(&args, &request, team); },
                   "the team has been destroyed");
    expect_refusal([&] { return ucc_team_destroy(team); }, "the team has been destroyed");
    expect_refusal([&] { return ucc_context_progress(context); }, "the context has been destroyed");
    expect_refusal([&] { return ucc_context_destroy(context); }, "the context has been destroyed");
    expect_refusal([&] { return ucc_lib_get_attr(lib, &attributes); }, "has been destroyed");
    expect_refusal([&] { return ucc_finalize(lib); }, "has been destroyed");
  });
}

TEST(Exhaustion, OfDescriptorsAtAnyPointOfSetUpEndsInAStatusOnAllRanks) {
#ifdef STRETTO_ADDRESS_SANITIZER
  GTEST_SKIP() << "UndefinedBehaviorSanitizer needs descriptors of its own";
#endif
  const Job loads_components({.size = 1});
  constexpr rlim_t plenty = 8;
  for (rlim_t spare = 0; spare <= plenty; ++spare) {
    SCOPED_TRACE(spare);
    on_bare_processes(2, [&](const ucc_oob_coll_t& oob) {
      const auto next = static_cast<rlim_t>(Descriptor(dup(2), "finding a free descriptor").get());
      rlimit limit{};
      getrlimit(RLIMIT_NOFILE, &limit);
      const rlimit tight{oob.oob_ep == 0 ? next + spare : limit.rlim_cur, limit.rlim_max};
      setrlimit(RLIMIT_NOFILE, &tight);
      ucc_status_t status = UCC_OK;
      try {
        status = Member(oob, {{{"TLS", "shm"}, {"SETUP_TIMEOUT", "60s"}, {"LOG_LEVEL", "fatal"}}})
                     .run(barrier);
      } catch (const launch::StatusError& error) {
        status = error.status;
      }
      setrlimit(RLIMIT_NOFILE, &limit);
      EXPECT_THAT(status, testing::AnyOf(spare > 0 ? UCC_OK : UCC_ERR_NO_RESOURCE,
                                         spare < plenty ? UCC_ERR_NO_RESOURCE : UCC_OK));
    });
  }
}

TEST(Exhaustion, OfMemoryInACallFailsItOnAllRanks) {
#if defined(STRETTO_ADDRESS_SANITIZER) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer cannot run with its address space limited";
#endif
  on_processes(2, {{{"TLS", "shm"}, {"LOG_LEVEL", "fatal"}, {"TL_SHM_TUNE", "alltoall:@bruck"}}},
               [](const Member& member) {
                 std::vector<int> values(8 * mib);
                 ASSERT_EQ(member.run(barrier), UCC_OK);
                 meet(member.oob());
                 rlimit limit{};
                 getrlimit(RLIMIT_AS, &limit);
                 const rlimit none{member.rank() == 1 ? 0 : limit.rlim_cur, limit.rlim_max};
                 setrlimit(RLIMIT_AS, &none);
                 const ucc_status_t status = member.run(
                     call_of(UCC_COLL_TYPE_ALLTOALL, {}, values, UCC_COLL_ARGS_FLAG_IN_PLACE));
                 setrlimit(RLIMIT_AS, &limit);
                 EXPECT_EQ(status, UCC_ERR_NO_MEMORY);
                 EXPECT_THAT(failure_of(member.team()), ContainsRegex("on rank 1 .*out of memory"));
               });
}

TEST(Privacy, SharedMemoryAdmitsOnlyItsOwner) {
  on_processes(2, {{{"TLS", "shm"}}}, [](const Member& member) {
    void* memory = nullptr;
    ASSERT_EQ(stretto_mem_alloc(member.context(), 100, UCC_MEMORY_TYPE_HOST, &memory), UCC_OK);
    std::vector<std::filesystem::perms> modes;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      if (std::filesystem::read_symlink(entry).native().starts_with("/memfd:stretto")) {
        modes.push_back(entry.status().permissions());
      }
    }
    EXPECT_THAT(modes, AllOf(testing::SizeIs(2), Each(std::filesystem::perms{S_IRUSR | S_IWUSR})));
  });
}

}  // namespace
}  // namespace stretto::test
