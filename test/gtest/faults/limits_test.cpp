// What the library takes of a process's resources, and what it does where those are limited.
#include <malloc.h>
#include <sys/resource.h>

#include <fstream>

#include "build_config.h"
#include "faults/outcomes.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

using testing::ContainsRegex;
using testing::Each;

std::size_t address_space_in_use() {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * getpagesize();
}

// Limits the last rank, and then runs a job with the default settings. It must work if `suffices`,
// and may otherwise fail, with a message that names the limit.
void try_job(unsigned ranks, int resource, const std::function<rlim_t()>& limit, bool suffices) {
  const Job loads_components({.size = 1});
  on_bare_processes(ranks, [&](const ucc_oob_coll_t& oob) {
    std::vector<int> values(10'000, 1);
    ucc_status_t status = UCC_OK;
    const bool is_limited = oob.oob_ep + 1 == ranks;
    const std::string log = log_of([&] {
      rlimit before{};
      getrlimit(resource, &before);
      const rlimit tight{is_limited ? limit() : before.rlim_cur, before.rlim_max};
      setrlimit(resource, &tight);
      try {
        const Member member(oob);
        status = member.run(sum_in_place(values));
      } catch (const launch::StatusError& error) {
        status = error.status;
      }
      setrlimit(resource, &before);
    });
    if (suffices || status == UCC_OK) {
      EXPECT_EQ(status, UCC_OK) << log;
      EXPECT_THAT(values, Each(ranks));
    } else if (is_limited) {
      EXPECT_THAT(log, ContainsRegex("ulimit|Too many open files|out of memory"));
    }
  });
}

TEST(Limits, OfFileSizeLetAJobRunOrAreNamed) {
  for (const unsigned ranks : {2, 4}) {
    for (const rlim_t bytes : {16 * kib, 100 * kib, 8 * mib, 1000 * mib}) {
      SCOPED_TRACE(bytes);
      try_job(ranks, RLIMIT_FSIZE, [&] { return bytes; }, bytes >= 8 * mib);
    }
  }
}

TEST(Limits, OfFileSizeOnAllRanksShrinkTheRings) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    const rlimit tight{mib, mib};
    std::vector<int> values(mib, 1);
    log_of([&] {
      ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &tight), 0);
      EXPECT_EQ(Member(oob, {{{"TLS", "shm"}}}).run(sum_in_place(values)), UCC_OK);
    });
    EXPECT_THAT(values, Each(2));
    _exit(testing::Test::HasFailure() ? 1 : 0);  // The test's own log may be past the limit.
  });
}

TEST(Limits, OfAddressSpaceLetAJobRunOrAreNamed) {
#if defined(STRETTO_ADDRESS_SANITIZER) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer cannot run with its address space limited";
#endif
  for (const rlim_t spare : {2 * mib, 4 * mib, 8 * mib, 12 * mib, 32 * mib, 256 * mib}) {
    SCOPED_TRACE(spare);
    try_job(2, RLIMIT_AS, [&] { return address_space_in_use() + spare; }, spare >= 8 * mib);
  }
}

TEST(Limits, OfDescriptorsLetAJobRunOrAreNamed) {
#ifdef STRETTO_ADDRESS_SANITIZER
  GTEST_SKIP() << "UndefinedBehaviorSanitizer needs descriptors of its own";
#endif
  const auto first_free = [] { return Descriptor(dup(2), "finding a free descriptor").get(); };
  for (const rlim_t spare : {1, 3, 5, 7, 9, 11, 13, 15, 17, 70}) {
    SCOPED_TRACE(spare);
    try_job(2, RLIMIT_NOFILE, [&] { return first_free() + spare; }, spare >= 9);
  }
}

ucc_team_h make_team_with_oob(const Member& member) {
  return member.make_team({.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = member.oob()});
}

TEST(Footprint, TeamsWithAnOobLeaveNothingBehind) {
  on_processes(2, {}, [](const Member& member) {
    const auto cycle = [&](int count) {
      for (int round = 0; round < count; ++round) {
        ucc_team_h team = make_team_with_oob(member);
        ASSERT_EQ(member.run(barrier, team), UCC_OK);
        ASSERT_EQ(ucc_team_destroy(team), UCC_OK);
      }
    };
    cycle(600);  // Enough to fill the list of destroyed handles.
    const std::size_t heap_bytes = mallinfo2().uordblks;
    cycle(2000);
    // The pool may grow by a few blocks. The smallest leak per team would be 64,000 bytes.
    EXPECT_LT(mallinfo2().uordblks, heap_bytes + 16 * kib);
  });
}

TEST(Footprint, SharedMemoryIsARingEachWay) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    const Member member(oob, {{{"TLS", "shm"}}});
    std::size_t mapped = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.find("stretto-queues") != std::string::npos) {
        mapped += std::stoull(line.substr(line.find('-') + 1), nullptr, 16) -
                  std::stoull(line, nullptr, 16);
      }
    }
    EXPECT_THAT(mapped, testing::AllOf(testing::Gt(0), testing::Le(2 * (2 * mib + 64 * kib))));
  });
}

// Every message and answer then has to be found among hundreds of others.
TEST(ManyTeams, MatchTheirCallsInAnyOrder) {
#ifdef HAVE_UCX
  const std::array layouts{"0,0", "0,1"};
#else
  const std::array layouts{"0,0"};
#endif
  for (const char* nodes : layouts) {
    on_processes(2, {{{"NODE_MAP", nodes}}}, [](const Member& member) {
      constexpr int count = 300;
      std::vector<ucc_team_h> teams(count);
      std::ranges::generate(teams, [&] { return make_team_with_oob(member); });
      std::vector<std::vector<int>> values(count);
      std::vector<ucc_coll_req_h> requests(count);
      for (int turn = 0; turn < count; ++turn) {
        const int at = member.rank() == 0 ? turn : count - 1 - turn;
        values[at].assign(at % 4 == 0 ? 80'000 : 3, at);
        requests[at] = start(sum_in_place(values[at]), teams[at]);
      }
      for (int at = 0; at < count; ++at) {
        ASSERT_EQ(member.wait(requests[at]), UCC_OK);
        ASSERT_EQ(std::ranges::count(values[at], 2 * at), values[at].size());
        ucc_collective_finalize(requests[at]);
        ucc_team_destroy(teams[at]);
      }
    });
  }
}

}  // namespace
}  // namespace stretto::test
