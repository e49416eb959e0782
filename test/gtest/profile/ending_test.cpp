// One table comes of a job that calls nothing for it, however its ranks end.
#include <csignal>

#include "base/process.h"
#include "profile/rig.h"
#include "support/files.h"

namespace stretto::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Ending : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (*GetParam() != '\0') {
      SKIP_WITHOUT_UCX();
    }
    std::ofstream(folder.path()) << "an earlier trace";
  }

  ProfiledJob job(const char* timeout = "20s", unsigned ranks_that_die = 0) const {
    return {.ranks = 3,
            .settings = {{"PROFILE_TRACE", folder.path()}, {"PROFILE_TIMEOUT", timeout}},
            .nodes = GetParam(),
            .ranks_that_die = ranks_that_die};
  }

  void expect_whole(const Printed& printed, const char* calls) const {
    EXPECT_EQ(printed.tables(), 1);
    EXPECT_EQ(printed.row("allreduce", "8")["Calls"], calls);
    EXPECT_THAT(printed.text, Not(HasSubstr("lacks")));
    EXPECT_THAT(printed.text, Not(HasSubstr("WARN")));
    EXPECT_THAT(folder.names(), ElementsAre("trace.json"));
    EXPECT_THAT(read_file(folder.path()), HasSubstr("traceEvents"));
  }

  void expect_partial(const Printed& printed, const char* calls) const {
    EXPECT_EQ(printed.tables(), 1) << printed.text;
    EXPECT_EQ(printed.row("allreduce", "8")["Calls"], calls);
    EXPECT_THAT(printed.text, HasSubstr("The trace is in " + folder.path("trace.json.partial")));
    EXPECT_THAT(read_file(folder.path("trace.json.partial")), HasSubstr("traceEvents"));
    EXPECT_EQ(read_file(folder.path()), "an earlier trace");
  }

  void expect_table_without(unsigned dying_rank) const {
    const Printed printed = run(job("20s", 1), [dying_rank](Member& member) {
      sum(member, 2);
      oob_barrier_with_progress(member);
      if (member.rank() == dying_rank) {
        raise(SIGKILL);
      }
      EXPECT_EQ(member.run(call_of(UCC_COLL_TYPE_BARRIER)), UCC_ERR_IO_ERROR);
    });
    expect_partial(printed, "2");
    EXPECT_THAT(printed.text, HasSubstr("It lacks rank " + std::to_string(dying_rank) + " of 3,"));
  }

  TraceFolder folder;
};

INSTANTIATE_TEST_SUITE_P(Nodes, Ending, testing::Values("", "0,1,2"));

void await_exit(pid_t process) {
  while (!has_exited(process)) {
    usleep(1000);
  }
}

TEST_P(Ending, SomeRanksDestroyTheirContextAndOthersExit) {
  const Printed printed = run(job(), [](Member& member) {
    sum(member, 2);
    if (member.rank() != 1) {
      leave();
    }
  });
  expect_whole(printed, "3");
}

// The profiles are longer than any message that a wire would buffer.
TEST_P(Ending, RankZeroWorksOnUntilTheOthersHaveExited) {
  const Printed printed = run(job(), [](Member& member) {
    sum(member, 2);
    const double time = stretto_profile_clock();
    for (int call = 0; call < 70'000; ++call) {
      stretto_profile_add(member.context(), "scan", 8, time, time);
    }
    const std::vector<pid_t> processes = launch::oob_gather(member.oob(), getpid());
    if (member.rank() == 0) {
      await_exit(processes[1]);
      await_exit(processes[2]);
    }
    leave();
  });
  expect_whole(printed, "3");
  EXPECT_EQ(printed.row("scan", "8")["Calls"], "210000");
  EXPECT_THAT(printed.text, Not(HasSubstr("is cut")));
}

TEST_P(Ending, ARankDies) { expect_table_without(1); }

TEST_P(Ending, RankZeroDiesAndTheNextReports) { expect_table_without(0); }

TEST_P(Ending, ARankExitsWithAnError) {
  const Printed printed = run(job("20s", 1), [](Member& member) {
    sum(member, 2);
    leave(member.rank() == 2 ? EXIT_FAILURE : EXIT_SUCCESS);
  });
  expect_partial(printed, "3");
  EXPECT_THAT(printed.text, Not(HasSubstr("lacks")));
}

TEST_P(Ending, RanksOutlastTheWait) {
  const Printed printed = run(job("200ms", 2), [](Member& member) {
    sum(member, 2);
    const pid_t first = launch::oob_gather(member.oob(), getpid())[0];
    if (member.rank() != 0) {
      await_exit(first);
      raise(SIGKILL);
    }
  });
  expect_partial(printed, "1");
  EXPECT_THAT(printed.text, HasSubstr("It lacks ranks 1-2 of 3,"));
}

TEST_P(Ending, RankZeroIsStopped) {
  const Printed printed = run(job("200ms", 1), [](Member& member) {
    sum(member, 2);
    const std::vector<pid_t> processes = launch::oob_gather(member.oob(), getpid());
    if (member.rank() == 0) {
      // A child ends the stopped rank once the others have given up.
      if (fork() == 0) {
        await_exit(processes[1]);
        await_exit(processes[2]);
        kill(processes[0], SIGKILL);
        _exit(0);
      }
      raise(SIGSTOP);
    }
    const std::string state = "/proc/" + std::to_string(processes[0]) + "/stat";
    while (read_file(state).find(") T ") == std::string::npos) {
      usleep(1000);
    }
    leave();
  });
  EXPECT_EQ(printed.tables(), 0);
  EXPECT_THAT(printed.text, HasSubstr("rank 0 did not take the profile of rank 2 within"));
  EXPECT_EQ(read_file(folder.path()), "an earlier trace");
}

}  // namespace
}  // namespace stretto::test
