// Calls that wait for a rank that will never make them, though it has not died.
#include <unistd.h>

#include <csignal>

#include "faults/outcomes.h"
#include "support/files.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

const MemberOptions quiet_shm{{{"TLS", "shm"}, {"LOG_LEVEL", "fatal"}}};

TEST(Absence, AReceiveFailsOnceItsSenderHasLetGoOfTheTeam) {
  on_processes(2, quiet_shm, [](Member& member) {
    ucc_team_h team = member.make_team(all_ranks_with_id(2, 1));
    std::array value{static_cast<int>(member.rank())};
    ucc_coll_req_h request = start(between(1, 0, value), team);
    if (member.rank() == 1) {
      // Its request keeps the team until it is finalized.
      EXPECT_EQ(ucc_team_destroy(team), UCC_OK);
    }
    EXPECT_EQ(member.wait(request), UCC_OK);
    EXPECT_EQ(value[0], 1);
    ucc_collective_finalize(request);
    if (member.rank() == 0) {
      EXPECT_EQ(member.run(between(1, 0, value), team), UCC_ERR_IO_ERROR);
      EXPECT_THAT(failure_of(team), HasSubstr("destroyed the team without making call #1"));
      ucc_team_destroy(team);
    }
    EXPECT_EQ(member.run(barrier), UCC_OK);
  });
}

// Only `active` begins the team, and `silent` is not its neighbour.
void expect_team_creation_to_notice(Rank active, Rank silent) {
  const MemberOptions options{.settings = {{"NODE_MAP", "a,b,c,d"},
                                           {"PEER_TIMEOUT", "1s"},
                                           {"SETUP_TIMEOUT", "20s"},
                                           {"LOG_LEVEL", "fatal"}},
                              .defers_team = true};
  on_processes(4, options, [&](Member& member) {
    const pid_t process = pid_of_rank(member.oob(), silent);
    oob_barrier(member.oob());
    if (member.rank() == active) {
      kill(process, SIGSTOP);
      while (!is_stopped(process)) {
        usleep(1000);
      }
      ucc_status_t status = UCC_OK;
      try {
        member.make_team(all_ranks_with_id(4, 1));
      } catch (const launch::StatusError& error) {
        status = error.status;
      }
      kill(process, SIGCONT);
      EXPECT_EQ(status, UCC_ERR_IO_ERROR);
    }
    oob_barrier(member.oob());
  });
}

TEST(Absence, ARankThatAwaitsItsTeamsKeyNoticesASilentLeader) {
  SKIP_WITHOUT_UCX();
  expect_team_creation_to_notice(2, 0);
}

TEST(Absence, ALeaderNoticesASilentRankThatItSendsTheKeyTo) {
  SKIP_WITHOUT_UCX();
  expect_team_creation_to_notice(0, 2);
}

// With two cores or more, the short calls below poll tl/shm's rings themselves at first.

TEST(Absence, AShortCallThatTimesOutAtOnceNamesTheRank) {
  on_processes(2, quiet_shm, [](Member& member) {
    std::array value{1};
    ASSERT_EQ(member.run(sum_in_place(value)), UCC_OK);
    if (member.rank() == 0) {
      ucc_coll_args_t args = sum_in_place(value, UCC_COLL_ARGS_FLAG_TIMEOUT);
      args.timeout = 1e-9;
      EXPECT_EQ(member.run(args), UCC_ERR_TIMED_OUT);
      EXPECT_THAT(failure_of(member.team()), ContainsRegex("waiting for rank 1 \\("));
    }
    oob_barrier(member.oob());
  });
}

TEST(Absence, AShortCallThatIsSeldomPolledNoticesAnExit) {
  on_processes(2, quiet_shm, [](Member& member) {
    ASSERT_EQ(member.run(barrier), UCC_OK);
    const pid_t second = pid_of_rank(member.oob(), 1);
    if (member.rank() == 1) {
      return;
    }
    await_exit(second);
    ucc_coll_req_h request = start(barrier, member.team());
    for (int polls = 0; polls < 20 && ucc_collective_test(request) == UCC_INPROGRESS; ++polls) {
      usleep(110'000);
      ucc_context_progress(member.context());
    }
    ASSERT_EQ(ucc_collective_test(request), UCC_ERR_IO_ERROR);
    EXPECT_THAT(stretto_request_error(request), HasSubstr("rank 1 ("));
    ucc_collective_finalize(request);
  });
}

}  // namespace
}  // namespace stretto::test
