// Nodes with several NICs.
#include <sched.h>

#include <algorithm>
#include <deque>

#include "shared_log.h"

namespace stretto::test {
namespace {

using Mlx5Ports = ClusterTest;
using nic_model::Device;
using ByDevice = std::array<std::uint64_t, nic_model::max_devices>;

Cluster with_devices(Cluster cluster, const std::vector<Device>& devices) {
  cluster.model.device_count = devices.size();
  std::ranges::copy(devices, cluster.model.devices.begin());
  return cluster;
}

// The messages that one alltoall sends from each device, over all nodes.
ByDevice messages_of(const Subteam& team, std::size_t message, const char* choice) {
  const ByDevice& now = team.self.model.report().messages;
  team.barrier();
  ByDevice sent = now;
  counted(team, [&] { EXPECT_EQ(check_alltoall(team, message), choice); });
  std::ranges::transform(now, sent, sent.begin(), std::minus());
  team.barrier();
  return sent;
}

TEST_F(Mlx5Ports, AreChosenByRateThenLinkLayerThenNearness) {
  struct Case {
    const char* title;
    std::vector<Device> devices;
    unsigned chosen;
    const char* allowed = "";
    const char* allowed_to_all = "lo";
  };
  constexpr Device far{.local_cpus = 0};
  constexpr Device down{.active = false};
  for (const Case& test : {
           Case{"link layer", {{.ethernet = true}, far}, 1},
           Case{"a management port", {{.ethernet = true, .gbps = 25}, {.gbps = 100}}, 1},
           Case{"an NVSwitch's port on RoCE", {{.gbps = 100}, {.ethernet = true}}, 1},
           Case{"rate", {{.gbps = 56}, far}, 1},
           Case{"rate on RoCE", {{.ethernet = true, .gbps = 25}, {.ethernet = true}, down}, 1},
           Case{"nearness", {far, {}}, 1},
           Case{"name", {down, down, {}, far, far, far, far, far, far, far, {}}, 2},
           Case{"the setting", {{.ethernet = true}, {}}, 0, "mlx5_0:1", "lo,mlx5_1:1"},
           Case{"the library's setting", {{}, far}, 1, "", "lo,mlx5_1:1"},
           Case{"an exclusion", {{}, {}, far}, 2, "^mlx5_0:1,mlx5_1"},
       }) {
    SCOPED_TRACE(test.title);
    const nic_model::Report report = on_cluster(
        with_devices(
            {{1, 1}, {{"TL_MLX5_NET_DEVICES", test.allowed}, {"NET_DEVICES", test.allowed_to_all}}},
            test.devices),
        [](ClusterRank& self) { EXPECT_EQ(check_alltoall(Subteam(self), 8), "mlx5 key_to_key"); });
    ByDevice opens{};
    opens[test.chosen] = 2;
    EXPECT_EQ(report.opens, opens);
  }
}

TEST_F(Mlx5Ports, NoneIsOpenedUnlessTheTransportIsAskedFor) {
  const Cluster cluster{{2, 1}, {{"TL_MLX5_TUNE", ""}}};
  EXPECT_EQ(on_cluster(cluster, [](ClusterRank& /*self*/) {}).opens, ByDevice{});
}

// Each leader sends each other one a ready flag, one write and an addition.
TEST_F(Mlx5Ports, AnAiNodeUsesOneNicForShortMessagesAndEightForLongOnes) {
  std::vector<Device> devices(10);
  devices[1] = {.ethernet = true};
  devices[7] = {.gbps = 200};
  const nic_model::Report report =
      on_cluster(with_devices({{8, 8}}, devices), [](ClusterRank& self) {
        const Subteam team(self);
        EXPECT_EQ(messages_of(team, 128, transposed), ByDevice{6});
        EXPECT_EQ(messages_of(team, 1023, direct), ByDevice{6});
        EXPECT_EQ(messages_of(team, 1024, direct),
                  (ByDevice{90, 0, 90, 90, 90, 90, 90, 0, 90, 90}));
        // Teams of one rank for each node, as in data parallelism, do not crowd onto the first NIC.
        const unsigned local = self.rank() % 8;
        const Subteam rail(self, {local, 8 + local});
        const unsigned device = local + (local >= 1) + (local >= 6);
        const std::uint64_t& messages = self.model.report().messages[device];
        self.oob_barrier();
        const std::uint64_t before = messages;
        rail.barrier();
        EXPECT_EQ(check_alltoall(rail, 8), direct);
        self.oob_barrier();
        EXPECT_EQ(messages - before, 6U);
      });
  EXPECT_EQ(report.opens, (ByDevice{2, 0, 2, 2, 2, 2, 2, 0, 2, 2}));
}

// As when a job's first collective is among the sixth ranks of all nodes.
TEST_F(Mlx5Ports, AFirstTeamThatIsAPartOfEachNodeGoesByTheLaunchersRank) {
  for (const auto& [index, count] : {std::pair("5", "8"), std::pair("22", "32")}) {
    setenv("LOCAL_RANK", index, 1);
    setenv("LOCAL_WORLD_SIZE", count, 1);
    const nic_model::Report report =
        on_cluster(with_devices({{1, 1}}, std::vector<Device>(8)),
                   [](ClusterRank& self) { EXPECT_EQ(check_alltoall(Subteam(self), 8), direct); });
    EXPECT_EQ(report.opens, (ByDevice{0, 0, 0, 0, 0, 2}));
  }
  unsetenv("LOCAL_RANK");
  unsetenv("LOCAL_WORLD_SIZE");
}

TEST_F(Mlx5Ports, GroupsOfAnyShapeAreRightWhileBothKindsOfCallAreInFlight) {
  for (const char* dc_threshold : {"inf", "3"}) {
    const Cluster cluster{
        {4, 4, 3}, {{"TL_MLX5_ALL_NICS_SIZE", "64"}, {"TL_MLX5_DC_THRESHOLD", dc_threshold}}};
    on_cluster(with_devices(cluster, {{}, {}}), [](ClusterRank& self) {
      for (const Ranks& members : {Ranks{0, 1, 2, 3, 4, 5, 6, 7}, {10, 0, 2, 1, 3, 9, 8, 5}}) {
        if (std::ranges::count(members, self.rank()) != 0) {
          const Subteam team(self, members);
          if (members[0] == 0) {
            EXPECT_EQ(messages_of(team, 64, transposed), (ByDevice{18, 18}));
          }
          std::deque<Alltoall> calls;
          for (const std::size_t message : {8, 100, 63, 5000, 0, 64, 70000}) {
            calls.emplace_back(team, message, Variant{.in_place = message == 100}).post();
          }
          for (const Alltoall& call : calls) {
            EXPECT_EQ(call.wait(), UCC_OK);
            EXPECT_TRUE(call.choice().starts_with("mlx5") && call.is_right());
          }
          team.barrier();
        }
        self.oob_barrier();
      }
    });
  }
}

TEST_F(Mlx5Ports, RanksTakeTheNicsOfTheirOwnCpus) {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<unsigned> cpus;
  for (unsigned cpu = 0; cpu < CPU_SETSIZE && cpus.size() < 2; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && (cpus.empty() || cpu % 32 != cpus[0] % 32)) {
      cpus.push_back(cpu);
    }
  }
  if (cpus.size() < 2) {
    GTEST_SKIP() << "needs two CPUs";
  }
  // Rank 0 of each node is near device 1, and the other three share devices 0 and 2.
  const Device first{.local_cpus = 1U << cpus[0] % 32};
  const Device second{.local_cpus = 1U << cpus[1] % 32};
  Cluster cluster = with_devices({{4, 4}}, {second, first, second, {.local_cpus = 0}});
  cluster.cpu_of_rank = [&](unsigned rank) { return cpus[rank % 4 == 0 ? 0 : 1]; };
  on_cluster(cluster, [](ClusterRank& self) {
    const Subteam team(self);
    EXPECT_EQ(messages_of(team, 8, transposed), (ByDevice{0, 6}));
    // Groups are unequal, so a leader writes once for each of its ranks.
    EXPECT_EQ(messages_of(team, 4096, direct), (ByDevice{40, 30, 30}));
  });
}

TEST_F(Mlx5Ports, IsolatedRailsLeaveOneNicAndAreTriedOnce) {
  for (const bool told : {false, true}) {
    const SharedLog log;
    Cluster cluster =
        log.attach(with_devices({.node_sizes = {2, 2},
                                 .settings = {{"TL_MLX5_ALL_NICS_SIZE", told ? "inf" : "auto"}},
                                 .breaks = !told},
                                {{}, {}}));
    cluster.model.isolates_rails = true;
    const nic_model::Report report = on_cluster(cluster, [](ClusterRank& self) {
      EXPECT_EQ(messages_of(Subteam(self), 8192, direct), ByDevice{6});
    });
    EXPECT_EQ(log.lines_with("each node uses only one NIC"), told ? 0U : 1U);
    EXPECT_EQ(log.lines_with(""), told ? 0U : 1U);
    EXPECT_EQ(report.opens[1], told ? 0U : 2U);
    EXPECT_EQ(report.leaked_objects, 0U);
  }
}

TEST_F(Mlx5Ports, TheDeathOfANicsLeaderIsNamedByEveryOtherRank) {
  constexpr std::size_t survivors = 7;
  const SharedLog log;
  const Cluster cluster{
      .node_sizes = {4, 4},
      .settings = {{"TL_MLX5_PROBE_INTERVAL", "20ms"}, {"TL_MLX5_ERROR_DELAY", "inf"}},
      .breaks = true,
      .loses_a_rank = true};
  on_cluster(log.attach(with_devices(cluster, {{}, {}})), [&](ClusterRank& self) {
    const Subteam team(self);
    Alltoall call(team, 4096, {.persistent = true});
    call.check();
    self.oob_barrier();
    if (self.rank() == 2) {
      _exit(0);
    }
    call.post();
    EXPECT_EQ(call.wait(), UCC_ERR_IO_ERROR);
    progress_until(self, [&] { return log.lines_with("") >= survivors; }, 60);
  });
  EXPECT_EQ(log.lines_with(": rank 2 ("), survivors);
}

}  // namespace
}  // namespace stretto::test
