// Faults in set-up, which must end in a fallback; faults in flight, which must end in errors; and
// bugs planted in the model, which the checks must notice.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "algorithms/harness/forcing.h"
#include "base/clock.h"
#include "cluster.h"
#include "faults/fault_injection.h"
#include "shared_log.h"

namespace stretto::test {
namespace {

using Mlx5Failure = ClusterTest;
using nic_model::Mutation;
using nic_model::Options;

// UCX's TCP sockets are left out: it opens them on demand, and closes twins when it likes.
std::ptrdiff_t open_descriptors() {
  return std::ranges::count_if(
      std::filesystem::directory_iterator("/proc/self/fd"), [](const auto& entry) {
        const int descriptor = std::stoi(entry.path().filename());
        int family = AF_UNIX;
        socklen_t bytes = sizeof family;
        return getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &family, &bytes) == 0
                   ? family == AF_UNIX
                   : errno == ENOTSOCK;
      });
}

// For faults of the NICs themselves, whose errors are then reported soon.
Cluster breaking(const Ranks& sizes, const char* dc_threshold = "inf") {
  return {.node_sizes = sizes,
          .settings = {{"TL_MLX5_PROBE_INTERVAL", "20ms"},
                       {"TL_MLX5_ERROR_DELAY", "20ms"},
                       {"TL_MLX5_DC_THRESHOLD", dc_threshold}},
          .breaks = true};
}

// For faults of a rank, whose control message must end every call, however late it arrives.
Cluster with_a_faulty_rank(const Ranks& sizes) {
  Cluster cluster = breaking(sizes);
  cluster.settings.emplace_back("TL_MLX5_ERROR_DELAY", "inf");
  return cluster;
}

TEST_F(Mlx5Failure, ANodeThatCannotTakePartMakesAllFallBackWithOneMessage) {
  struct Case {
    const char* message;
    std::function<void(Cluster&)> spoil;
  };
  for (const Case& fault : {
           Case{"no active port", [](Cluster& c) { c.model.nodes[1].port_active = false; }},
           Case{"node has no active port", [](Cluster& c) { c.model.devices[0].active = false; }},
           Case{"no atomic operations", [](Cluster& c) { c.model.nodes[0].atomics = false; }},
           Case{"retry counter exceeded", [](Cluster& c) { c.model.nodes[1].roce = true; }},
           Case{"no NIC matches UCC_TL_MLX5_NET_DEVICES=mlx5_7",
                [](Cluster& c) { c.settings.emplace_back("TL_MLX5_NET_DEVICES", "mlx5_7"); }},
           Case{"transposed a block of 2 x 4 wrongly",
                [](Cluster& c) { c.model.mutation = Mutation::swap_rows_and_columns; }},
           Case{"ended a wait before its counter was full",
                [](Cluster& c) { c.model.mutation = Mutation::wait_passes_at_once; }},
           Case{"the self-test received wrong data",
                [](Cluster& c) { c.model.corrupts_writes = true; }},
           Case{"UCC_TL_MLX5_GID_INDEX is 9, but the port has 4",
                [](Cluster& c) {
                  c.model.set_all({.roce = true});
                  c.settings.emplace_back("TL_MLX5_GID_INDEX", "9");
                }},
           Case{"did not end within",
                [](Cluster& c) { c.settings.emplace_back("TL_MLX5_SELF_TEST_TIMEOUT", "0"); }},
       }) {
    const SharedLog log;
    Cluster cluster = log.attach(breaking({2, 2}));
    fault.spoil(cluster);
    const nic_model::Report report = on_cluster(cluster, [](ClusterRank& self) {
      EXPECT_TRUE(check_alltoall(Subteam(self), 8).starts_with("ucp"));
    });
    EXPECT_EQ(log.lines_with(fault.message), 2U) << "one for each of two teams: " << fault.message;
    EXPECT_EQ(log.lines_with(""), 2U) << fault.message;
    EXPECT_EQ(report.leaked_objects, 0U);
  }
}

TEST_F(Mlx5Failure, WhereAnyRankHasNoNicAllFallBackInSilence) {
  for (const Ranks& without : {Ranks{0, 1, 2, 3}, Ranks{2, 3}, Ranks{1}}) {
    const SharedLog log;
    const nic_model::Report report = on_cluster(
        log.attach({.node_sizes = {2, 2}, .ranks_without_nic = without}), [](ClusterRank& self) {
          EXPECT_TRUE(check_alltoall(Subteam(self), 8).starts_with("ucp"));
        });
    EXPECT_EQ(log.lines_with(""), 0U);
    EXPECT_EQ(report.opens[0], 0U);
  }
}

// Set-up can do without some steps, and the ranks' order decides how often those are hit.
struct MoreThan {
  unsigned steps, fallbacks;
};

// Makes teams while `countdown` fails the first step of set-up, then the second, and so on to the
// last. Each team must work, by mlx5 on all ranks or on none, and leave nothing behind. The first
// team of a context has more steps, and its failure must not spoil the second.
void fail_each_step(ClusterRank& self, std::uint64_t Options::* countdown, bool in_new_contexts,
                    MoreThan more_than) {
  check_alltoall(Subteam(self), 8);
  self.oob_barrier();
  const std::ptrdiff_t descriptors = open_descriptors();
  const std::uint64_t objects = self.model.report().live_objects;
  const bool had_input = fcntl(STDIN_FILENO, F_GETFD) >= 0;
  unsigned fallbacks = 0;
  unsigned step = 0;
  // A context is slow to make, and the two nodes take the same steps.
  const unsigned stride = in_new_contexts && seed_count() == 1 ? 3 : 1;
  for (bool fired = true; fired;) {
    SCOPED_TRACE(step += stride);
    self.set_model([&](Options& options) { options.*countdown = step; });
    {
      std::optional<ClusterRank> fresh;
      if (in_new_contexts) {
        fresh.emplace(self.oob(), self.options, self.model, self.node).oob_barrier();
      }
      const Subteam team = fresh ? Subteam(*fresh, fresh->team()) : Subteam(self);
      fired = self.model.options().*countdown == 0;
      self.set_model([&](Options& options) { options.*countdown = 0; });
      const bool offloaded = check_alltoall(team, 8).starts_with("mlx5");
      EXPECT_TRUE(offloaded || fired);
      fallbacks += !offloaded;
      if (fresh) {
        const Subteam second(*fresh);
        EXPECT_EQ(check_alltoall(second, 8), "mlx5 transpose");
        self.oob_barrier();
      }
      self.oob_barrier();  // A late probe would fail on queues that have gone.
    }
    self.oob_barrier();
    EXPECT_EQ(self.model.report().live_objects, objects);
  }
  EXPECT_GT(step, more_than.steps);
  EXPECT_GT(fallbacks, more_than.fallbacks / stride);
  // The progress thread may have one open for a moment.
  EXPECT_TRUE(progress_until(self, [&] { return open_descriptors() <= descriptors; }, 60));
  EXPECT_EQ(fcntl(STDIN_FILENO, F_GETFD) >= 0, had_input);
}

TEST_F(Mlx5Failure, AnyCommandOrWqeOfSetUpMayFail) {
  for (const bool dc : {false, true}) {
    const SharedLog log;
    Cluster cluster = log.attach(breaking({2, 2}, dc ? "2" : "inf"));
    cluster.settings.emplace_back("TL_MLX5_SLOTS", "1");
    cluster.settings.emplace_back("TL_MLX5_DM_BUF_NUM", "1");
    cluster.model.set_all({.roce = dc});
    on_cluster(cluster, [dc](ClusterRank& self) {
      // The ranks' commands interleave, so the number that hit one which is tried again varies.
      fail_each_step(self, &Options::commands_until_failure, !dc,
                     dc ? MoreThan{50, 40} : MoreThan{100, 60});
      if (dc) {
        fail_each_step(self, &Options::wqes_until_failure, true, {.steps = 40, .fallbacks = 39});
      }
    });
  }
}

TEST_F(Mlx5Failure, AnErrorCompletionIsNeverASuccessOrAHang) {
  for (const char* dc_threshold : {"inf", "2"}) {
    const SharedLog log;
    on_cluster(log.attach(breaking({2, 2, 2}, dc_threshold)), [](ClusterRank& self) {
      // Three nodes, each with 2 UMRs, 3 transposes, 6 messages and a wait.
      for (unsigned wqe = 1; wqe <= 3 * 12; ++wqe) {
        const Subteam team(self);
        self.set_model([&](Options& options) { options.wqes_until_failure = wqe; });
        Alltoall call(team, 24);
        call.post();
        const bool failed = call.wait() != UCC_OK;
        EXPECT_TRUE(failed || call.is_right()) << wqe;
        EXPECT_TRUE(self.anywhere(failed)) << wqe;
      }
    });
    EXPECT_GT(log.lines_with("retry counter exceeded (vendor code 0x0) for the node of rank"), 0U);
    EXPECT_GT(log.lines_with("for work within this node"), 0U);
  }
}

TEST_F(Mlx5Failure, AFailedRegistrationIsTriedAgainAndThenFailsEveryRank) {
  const SharedLog log;
  on_cluster(log.attach(with_a_faulty_rank({2, 2})), [](ClusterRank& self) {
    const Subteam team(self);
    self.set_model([](Options& options) { options.commands_until_failure = 1; });
    check_alltoall(team, 8);
    self.oob_barrier();

    // Rank 3's buffers are read-only by the time that it posts.
    const std::size_t bytes = Alltoall::storage_bytes(4, 8);
    auto* pages = static_cast<std::uint8_t*>(mmap(nullptr, bytes,
                                                  PROT_READ | (self.rank() == 3 ? 0 : PROT_WRITE),
                                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    ucc_coll_args_t args{.coll_type = UCC_COLL_TYPE_ALLTOALL};
    args.src.info = {pages, 32, UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST};
    args.dst.info = {pages + 32, 32, UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST};
    EXPECT_EQ(self.run(args, team.handle), UCC_ERR_NO_RESOURCE);
  });
  EXPECT_EQ(log.lines_with("registering 32 bytes with the NIC: Bad address"), 4U);
}

TEST_F(Mlx5Failure, CallsThatDifferFailOnEveryRank) {
  const SharedLog log;
  on_cluster(log.attach(with_a_faulty_rank({2, 2, 2})), [&](ClusterRank& self) {
    for (const auto& [odd_one, finding] :
         {std::pair(self.rank() == 3, "made calls that differ"),
          std::pair(self.node == 1, "made a call that differs from this one")}) {
      // While a leader is kept off its core, the ranks that wait find the difference before it.
      bool found_by_a_leader = false;
      for (unsigned attempt = 0; attempt < 10 && !found_by_a_leader; ++attempt) {
        const Subteam team(self);
        Alltoall call(team, odd_one ? 4 : 8);
        call.post();
        EXPECT_EQ(call.wait(), UCC_ERR_INVALID_PARAM);
        found_by_a_leader = self.anywhere(log.lines_with(finding) != 0);
      }
      EXPECT_TRUE(found_by_a_leader) << finding;
    }
  });
}

TEST_F(Mlx5Failure, NothingWritesToABufferAfterItsRequestHasTimedOut) {
  const SharedLog log;
  on_cluster(log.attach(with_a_faulty_rank({2, 2})), [](ClusterRank& self) {
    const Subteam team(self);
    Alltoall call(team, 8, {.timeout = self.rank() == 1 ? 0.5 : 0});
    const std::uint64_t& messages = self.model.report().nodes[0].messages;
    const std::uint64_t before_ready = messages;
    self.oob_barrier();
    if (self.node == 0) {
      call.post();
    }
    // Node 0 tells node 1 to send. Then its leader looks away, and rank 1 gives up alone.
    while (self.rank() == 0 && messages == before_ready && !call.has_ended()) {
      ucc_context_progress(self.context());
    }
    self.oob_barrier();
    if (self.rank() == 1) {
      EXPECT_EQ(call.wait(), UCC_ERR_TIMED_OUT);
    }
    const std::vector<std::uint8_t> at_the_error = call.received();
    self.oob_barrier();
    if (self.node == 1) {
      call.post();
      EXPECT_EQ(call.wait(), UCC_ERR_TIMED_OUT);
    }
    self.oob_barrier();
    if (self.rank() == 0) {
      EXPECT_EQ(call.wait(), UCC_ERR_TIMED_OUT);
    } else if (self.rank() == 1) {
      EXPECT_EQ(call.received(), at_the_error);
    }
  });
  EXPECT_GT(log.lines_with("waiting for rank 0"), 0U);
}

TEST_F(Mlx5Failure, ACutLinkIsNoticedByTheNodesThatOnlyWait) {
  const SharedLog log;
  on_cluster(log.attach(breaking({1, 1, 1})), [](ClusterRank& self) {
    const Subteam team(self);
    Alltoall call(team, 8);
    if (self.node != 2) {
      // Two ready flags, and then the data and its count for the node that is ready too.
      const std::uint64_t& messages = self.model.report().nodes[self.node].messages;
      const std::uint64_t all_sent = messages + 4;
      call.post();
      EXPECT_TRUE(progress_until(self, [&] { return messages == all_sent; }, 60));
    }
    self.set_model([](Options& options) { options.nodes[2].port_active = false; });
    if (self.node != 2) {
      EXPECT_LT(call.wait(), UCC_OK);
    }
  });
  EXPECT_GT(log.lines_with("for the node of rank 2"), 0U);
}

TEST_F(Mlx5Failure, ProbingALateNodeBreaksNoRule) {
  for (const char* dc_threshold : {"inf", "2"}) {
    Cluster cluster = breaking({2, 2, 2}, dc_threshold);  // The last probe may count as a stall.
    cluster.settings.emplace_back("TL_MLX5_SLOTS", "1");
    const nic_model::Report report = on_cluster(cluster, [](ClusterRank& self) {
      const Subteam team(self);
      for (const unsigned late : {2, 0, 1}) {
        const std::uint64_t& probes = self.model.report().nodes[(late + 1) % 3].probes;
        const std::uint64_t before = probes;
        self.oob_barrier();
        if (self.node == late) {
          EXPECT_TRUE(progress_until(self, [&] { return probes >= before + 3; }, 60));
        }
        EXPECT_TRUE(check_alltoall(team, 100 + 20 * late).starts_with("mlx5"));
      }
      self.oob_barrier();
    });
    EXPECT_EQ(report.violations, 0U) << report.first_violation.data();
    EXPECT_EQ(report.leaked_objects, 0U);
  }
}

TEST_F(Mlx5Failure, AWaitThatPassesAtOnceDoesNotEndTheCall) {
  on_cluster({{1, 1}}, [](ClusterRank& self) {
    const Subteam team(self);
    self.set_model([](Options& options) { options.mutation = Mutation::wait_passes_at_once; });
    const nic_model::Counts& counts = self.model.report().nodes[self.node];
    const nic_model::Counts before = counts;
    Alltoall call(team, 8);
    // Node 1 says that it is ready, and looks away before it can send.
    if (self.node == 1) {
      call.post();
      EXPECT_TRUE(progress_until(self, [&] { return counts.messages != before.messages; }, 60));
    }
    self.oob_barrier();
    if (self.node == 0) {
      call.post();
      EXPECT_TRUE(progress_until(self, [&] { return counts.waits != before.waits; }, 60));
      EXPECT_FALSE(progress_until(self, [&] { return call.has_ended(); }, 0.3));
    }
    self.oob_barrier();
    EXPECT_EQ(call.wait(), UCC_OK);
    EXPECT_TRUE(call.is_right());
  });
}

TEST_F(Mlx5Failure, ARankThatDiesIsNamedByEveryOther) {
  constexpr std::size_t survivors = 5;
  for (const unsigned victim : {2, 3}) {  // A leader, and a rank that is none.
    const SharedLog log;
    Cluster cluster = log.attach(with_a_faulty_rank({2, 3, 1}));
    cluster.loses_a_rank = true;
    on_cluster(cluster, [&](ClusterRank& self) {
      const Subteam team(self);
      Alltoall call(team, 8, {.persistent = true});
      call.check();
      self.oob_barrier();
      if (self.rank() == victim) {
        _exit(0);
      }
      call.post();
      EXPECT_EQ(call.wait(), UCC_ERR_IO_ERROR);
      // The OOB needs all ranks, so the survivors meet in the log.
      progress_until(self, [&] { return log.lines_with("") >= survivors; }, 60);
    });
    EXPECT_EQ(log.lines_with(""), survivors);
    EXPECT_EQ(log.lines_with(fmt::format(": rank {} (", victim)), survivors);
  }
}

// The work is the same each time: two chunkfuls of oblong blocks for each peer, and new buffers.
void prepare_cluster(const RunTrial& run_trial_on) {
  nic_model::Model model(Options{});
  const auto enter = [](Rank rank) { enter_node(rank / 2); };
  const MemberOptions options{{{"NODE_MAP", "0,0,1,1"},
                               {"TL_MLX5_TUNE", "alltoall:inf"},
                               {"TL_MLX5_SELF_TEST_TIMEOUT", "120"}}};
  run_trial_on({options, "mlx5/", {Op::alltoall}, 4, enter});
  model.stop();
}

TEST_F(Mlx5Failure, TrialsOfAKill) { run_trials(FaultKind::kill, prepare_cluster); }
TEST_F(Mlx5Failure, TrialsOfAStop) { run_trials(FaultKind::stop, prepare_cluster); }

TEST_F(Mlx5Failure, EachMutationOfTheNicIsNoticed) {
  const SharedLog log;
  Cluster cluster = log.attach(breaking({4, 4, 4}));
  cluster.settings.insert(
      cluster.settings.end(),
      {{"TL_MLX5_DM_BUF_SIZE", "512"}, {"TL_MLX5_DM_BUF_NUM", "1"}, {"TL_MLX5_SLOTS", "1"}});
  on_cluster(cluster, [](ClusterRank& self) {
    for (const Mutation mutation :
         {Mutation::none, Mutation::drop_fence, Mutation::swap_rows_and_columns,
          Mutation::free_chunk_early, Mutation::ready_early, Mutation::skip_umr}) {
      self.set_model([](Options& options) { options.mutation = Mutation::none; });
      const Subteam team(self);
      std::array calls{Alltoall(team, 64, {.persistent = true}),
                       Alltoall(team, 64, {.persistent = true})};
      EXPECT_EQ(calls[0].choice(), "mlx5 transpose");
      calls[0].check();
      self.set_model([&](Options& options) { options.mutation = mutation; });
      bool noticed = false;
      for (unsigned round = 1; round <= 30 && !noticed; ++round) {
        Alltoall& call = calls[round % 2];
        call.post();
        noticed = self.anywhere(call.wait() != UCC_OK || !call.is_right());
      }
      EXPECT_EQ(noticed, mutation != Mutation::none) << static_cast<int>(mutation);
    }
  });
}

}  // namespace
}  // namespace stretto::test
