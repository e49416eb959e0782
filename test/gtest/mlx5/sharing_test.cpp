// What the teams of a context share: the open NIC, its self-test and its device memory.
#include <algorithm>
#include <deque>

#include "base/types.h"
#include "cluster.h"
#include "faults/fault_injection.h"

namespace stretto::test {
namespace {

using Mlx5Sharing = ClusterTest;
using nic_model::Counts;
using nic_model::Options;

TEST_F(Mlx5Sharing, LaterTeamsOpenAndTestNothingAndLeaveNothingBehind) {
  const nic_model::Report report = on_cluster({{2, 2}}, [](ClusterRank& self) {
    const Subteam first(self);
    const nic_model::Report& now = self.model.report();
    self.oob_barrier();  // The counts are those of all ranks.
    const std::uint64_t domains = now.live_domains;
    const std::uint64_t objects = now.live_objects;
    self.oob_barrier();
    for (int round = 0; round < 4; ++round) {
      std::optional<Subteam> team;
      EXPECT_EQ(counted(first, [&] { team.emplace(self); }).wqes, 0U);
      EXPECT_EQ(check_alltoall(*team, 8), transposed);
      // The leader goes first, while the other rank's registrations keep the domain busy.
      self.oob_barrier();
      if (self.rank() % 2 == 0) {
        team.reset();
      }
      self.oob_barrier();
    }
    self.oob_barrier();
    EXPECT_LE(now.live_domains, domains + 2) << "only the last team's may wait to be freed";
    EXPECT_EQ(now.live_objects, objects);
    self.oob_barrier();
  });
  EXPECT_EQ(report.opens[0], 2U);
  EXPECT_EQ(report.imports, 2U);
}

TEST_F(Mlx5Sharing, ATeamTestsOnlyWhatIsNew) {
  on_cluster({{4, 4}}, [](ClusterRank& self) {
    const Subteam all(self);
    const auto set_up = [&](const Ranks& members) {
      return counted(all, [&] {
        if (std::ranges::count(members, self.rank()) != 0) {
          Subteam(self, members).barrier();
        }
      });
    };
    const Counts smaller_blocks = set_up({0, 1, 4, 5});
    EXPECT_EQ(smaller_blocks.transposes, 2U);
    EXPECT_EQ(smaller_blocks.waits, 2U) << "two alltoalls, and no test of the NIC";
    EXPECT_EQ(set_up({0, 1, 4, 5}).wqes, 0U);
    EXPECT_EQ(set_up({2, 3, 6, 7}).waits, 3U) << "new leaders test their NICs";
    const Counts new_path = set_up({0, 1, 6, 7});
    EXPECT_EQ(new_path.transposes, 0U);
    EXPECT_EQ(new_path.messages, 3U);
  });
}

TEST_F(Mlx5Sharing, EveryTeamTransposes) {
  on_cluster({{4, 4}}, [](ClusterRank& self) {
    std::deque<Subteam> teams;
    while (teams.size() < 5) {
      const Subteam& team = teams.emplace_back(self);
      const Counts counts = counted(team, [&] { EXPECT_EQ(check_alltoall(team, 8), transposed); });
      EXPECT_EQ(counts.writes_from_device_memory, 1U);
    }
    std::deque<Alltoall> calls;
    for (const Subteam& team : teams) {
      calls.emplace_back(team, 128).post();
    }
    for (const Alltoall& call : calls) {
      EXPECT_EQ(call.wait(), UCC_OK);
      EXPECT_TRUE(call.is_right());
    }
    // Other processes lead this one, and find too little device memory.
    if (self.rank() % 4 >= 2) {
      const Subteam team(self, {2, 3, 6, 7});
      const Counts counts =
          counted(team, [&] { EXPECT_EQ(check_alltoall(team, 128), transposed); });
      EXPECT_EQ(counts.writes_from_device_memory, 0U);
    }
    self.oob_barrier();
  });
}

TEST_F(Mlx5Sharing, DeviceMemoryIsHeldFromATeamsFirstTransposeToItsEnd) {
  on_cluster({{4, 4}}, [](ClusterRank& self) {
    const std::uint64_t& taken = self.model.report().device_memory_bytes;
    constexpr std::uint64_t counters = 2 * 64UL;  // Of one team, on both nodes.
    // The cluster's own team is idle, so other leaders get the memory.
    if (self.rank() % 4 >= 2) {
      const Subteam team(self, {2, 3, 6, 7});
      team.barrier();
      EXPECT_EQ(taken, 2 * counters);
      const Counts counts = counted(team, [&] { EXPECT_EQ(check_alltoall(team, 8), transposed); });
      EXPECT_EQ(counts.writes_from_device_memory, 1U);
      EXPECT_EQ(taken, 2 * counters + 2 * (112 * kib));
      team.barrier();
    }
    self.oob_barrier();
    EXPECT_EQ(taken, counters);
  });
}

TEST_F(Mlx5Sharing, ShortWritesTakeOnlyTheDeviceMemoryThatTheyFill) {
  constexpr unsigned nodes = 10;  // More peers than whole chunks.
  on_cluster({Ranks(nodes, 2)}, [](ClusterRank& self) {
    const Subteam team(self);
    const std::uint64_t& writes = self.model.report().nodes[self.node].writes_from_device_memory;
    const std::uint64_t all_open = writes + nodes - 1;
    self.set_model([](Options& options) { options.congested.set(); });
    Alltoall call(team, 128);
    call.post();
    EXPECT_TRUE(progress_until(self, [&] { return writes == all_open; }, 60));
    self.set_model([](Options& options) { options.congested.reset(); });
    EXPECT_EQ(call.wait(), UCC_OK);
    EXPECT_TRUE(call.is_right());
  });
}

// The stuck team has four chunkfuls for node 2, of which two fill the device memory.
TEST_F(Mlx5Sharing, AStuckTeamHoldsUpNoOtherAndAFailedOneGivesItsChunksBack) {
  const Cluster cluster{.node_sizes = {4, 4, 4},
                        .settings = {{"TL_MLX5_DM_BUF_SIZE", "512"},
                                     {"TL_MLX5_DM_BUF_NUM", "2"},
                                     {"LOG_FILE", "/dev/null"},
                                     {"HISTORY_FORMAT", "none"}},
                        .breaks = true};
  on_cluster(cluster, [](ClusterRank& self) {
    const auto team_with = [&](unsigned node, std::optional<Subteam>& team) {
      const unsigned first = 4 * node;
      if (self.node == 0 || self.node == node) {
        team.emplace(self, Ranks{0, 1, 2, 3, first, first + 1, first + 2, first + 3});
      }
    };
    std::optional<Subteam> healthy;
    std::optional<Subteam> stuck;
    team_with(1, healthy);
    team_with(2, stuck);
    self.set_model([](Options& options) { options.congested[2] = true; });
    const std::uint64_t& writes = self.model.report().nodes[0].writes_from_device_memory;
    const std::uint64_t full = writes + 2;
    self.oob_barrier();

    std::optional<Alltoall> call;
    if (stuck) {
      call.emplace(*stuck, 128).post();
      EXPECT_TRUE(progress_until(self, [&] { return writes == full; }, 60));
    }
    if (healthy) {
      EXPECT_EQ(check_alltoall(*healthy, 128), transposed);
    }
    self.oob_barrier();
    EXPECT_EQ(writes, full);
    self.oob_barrier();

    if (stuck) {
      if (self.rank() == 0) {
        // It waits behind the stuck call, and so fails the team.
        Alltoall hopeless(*stuck, 8, {.timeout = 0.01});
        hopeless.post();
        EXPECT_EQ(hopeless.wait(), UCC_ERR_TIMED_OUT);
      }
      EXPECT_LT(call->wait(), UCC_OK);
    }
    if (healthy) {
      EXPECT_EQ(check_alltoall(*healthy, 128), transposed);
      EXPECT_GE(writes, full + (self.node == 0 ? 2 : 0));
    }
    self.oob_barrier();
  });
}

}  // namespace
}  // namespace stretto::test
