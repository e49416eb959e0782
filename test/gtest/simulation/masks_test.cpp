// Simulated ranks that stop at points which no real test can choose.
#include <gtest/gtest.h>

#include <bit>
#include <set>

#include "simulation/layer.h"
#include "support/processes.h"

namespace stretto::test::simulation {
namespace {

using Ranks = std::set<Rank>;

// A team that masks, of which some ranks stop.
class MaskingCluster : public Cluster {
 public:
  MaskingCluster(Rank ranks, Ranks stopping, ClusterOptions options = {})
      : Cluster(with_masks(ranks, std::move(options))), stopping_(std::move(stopping)) {}

  // Each other rank gets that many more puts from `rank`.
  void stop(Rank rank, const std::function<unsigned(Rank receiver)>& puts) {
    for (Rank receiver = 0; receiver < size(); ++receiver) {
      network().cut_after(rank, receiver, puts(receiver));
    }
  }

  // Runs `body` on all ranks, and aborts the stopping ones once the others have ended. If
  // `hosts_notice`, a rank's host reports a silent rank lost once a kernel waits for it.
  void run(bool hosts_notice, const std::function<void(Gpu&)>& body) {
    std::atomic<std::size_t> running = size() - stopping_.size();
    std::deque<std::jthread> streams;
    for (Rank rank = 0; rank < size(); ++rank) {
      streams.emplace_back([&, rank] {
        body(gpu(rank));
        running -= stopping_.contains(rank) ? 0 : 1;
      });
    }
    for (; running != 0; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
      for (Rank rank = 0; hosts_notice && rank < size(); ++rank) {
        report_losses(rank);
      }
    }
    for (const Rank rank : stopping_) {
      std::atomic_ref(gpu(rank).status().abort) = 1;
    }
  }

  // The same for the others alone.
  void run_survivors(const std::function<void(Gpu&)>& body) {
    run(/*hosts_notice=*/true, [&](Gpu& gpu) {
      if (!stopping_.contains(gpu.rank())) {
        body(gpu);
      }
    });
  }

  void expect_only_stopped_ranks_masked() {
    for (Rank rank = 0; rank < size(); ++rank) {
      const gpu::HostStatus& status = gpu(rank).status();
      for (Rank other = 0; other < size() && !stopping_.contains(rank); ++other) {
        ASSERT_EQ(status.failure, 0U) << "on rank " << rank;
        ASSERT_EQ(status.lost[gpu::global_rank_id(other)] != 0, stopping_.contains(other))
            << "rank " << other << " on rank " << rank;
      }
    }
  }

 private:
  static ClusterOptions with_masks(Rank ranks, ClusterOptions options) {
    options.nodes = equal_nodes(ranks, 1);
    options.masks = true;
    return options;
  }

  void report_losses(Rank rank) {
    gpu::HostStatus& status = gpu(rank).status();
    for (const Rank other : stopping_) {
      const Rank id = gpu::global_rank_id(other);
      if (std::atomic_ref(status.awaited[id]) != 0 && network().has_gone_silent(other)) {
        std::atomic_ref(status.lost[id]) = 1;
      }
    }
  }

  Ranks stopping_;
};

void dispatch_and_combine(Layer& layer, Gpu& gpu) {
  for (const auto call : {&Layer::dispatch, &Layer::combine}) {
    (layer.*call)(gpu, Phase::send);
    (layer.*call)(gpu, Phase::receive);
  }
}

void check_layer(MaskingCluster& cluster, Layer& layer) {
  cluster.run_survivors([&](Gpu& gpu) { dispatch_and_combine(layer, gpu); });
  layer.expect_plan();
  layer.expect_dispatch();
  layer.expect_combine();
  cluster.expect_only_stopped_ranks_masked();
}

void check_plan_that_reaches_half(Rank ranks, const Ranks& stopping, LayerOptions options) {
  MaskingCluster cluster(ranks, stopping);
  for (const Rank rank : stopping) {
    cluster.stop(rank, [](Rank receiver) { return receiver % 2; });
  }
  options.absent = stopping;
  Layer layer(cluster, options);
  cluster.run(/*hosts_notice=*/true, [&](Gpu& gpu) { layer.plan(gpu); });
  check_layer(cluster, layer);
}

TEST(SimulatedMasks, LeaveOutCountsThatReachedOnlySomeRanks) {
  check_plan_that_reaches_half(5, {1}, {});
  check_plan_that_reaches_half(35, {1, 33}, {.max_tokens = 6, .by_rank = true});
}

TEST(SimulatedMasks, LeaveOutANodeOf512Ranks) {
  if (asked_for("STRETTO_TEST_EP_HUGE", 0) == 0) {
    GTEST_SKIP() << "slow, and needs 12 GB: set STRETTO_TEST_EP_HUGE=1";
  }
  check_plan_that_reaches_half(512, {496, 497, 498, 499, 500, 501, 502, 503},
                               {.max_tokens = 4, .local_experts = 1, .by_rank = true});
}

// Its puts end in the plan's second round, or in some round of the dispatch or the combine.
TEST(SimulatedMasks, KeepTheOthersRowsWhereverARankStops) {
  for (const unsigned puts : {1, 5, 14, 30, 45}) {
    SCOPED_TRACE(puts);
    MaskingCluster cluster(4, {1}, {.blocks = 3, .chunk_bytes = 2 * kib});
    cluster.stop(1, [&](Rank receiver) { return puts + receiver; });
    Layer first(cluster, {.seed = puts, .max_tokens = 90, .stopping = {1}});
    cluster.run(/*hosts_notice=*/true, [&](Gpu& gpu) {
      first.plan(gpu);
      dispatch_and_combine(first, gpu);
    });
    first.expect_plan();
    first.expect_dispatch();
    first.expect_combine();
    cluster.expect_only_stopped_ranks_masked();

    Layer next(cluster, {.by_rank = true, .absent = {1}});
    cluster.run_survivors([&](Gpu& gpu) { next.plan(gpu); });
    check_layer(cluster, next);
  }
}

// Rank 0 has the stopped rank's counts, and waits for rank 1, which waits for them for longer.
TEST(SimulatedMasks, SpareARankThatWaitsForAStoppedOne) {
  MaskingCluster cluster(3, {2});
  cluster.gpu(0).set_timeout(3);
  cluster.gpu(1).set_timeout(4);
  cluster.stop(2, [](Rank receiver) { return receiver == 0 ? 1 : 0; });
  Layer layer(cluster, {.absent = {2}});
  cluster.run(/*hosts_notice=*/false, [&](Gpu& gpu) { layer.plan(gpu); });
  check_layer(cluster, layer);
}

// Rank 3 has masked rank 2, and stops when it has told only rank 0.
TEST(SimulatedMasks, FailATeamThatDisagreesOnThem) {
  MaskingCluster cluster(4, {2, 3});
  cluster.gpu(3).status().lost[gpu::global_rank_id(2)] = 1;
  cluster.stop(2, [](Rank /*receiver*/) { return 1; });
  cluster.stop(3, [](Rank receiver) { return receiver == 0 ? 2 : 1; });
  Layer layer(cluster, {});
  cluster.run(/*hosts_notice=*/false, [&](Gpu& gpu) {
    gpu.set_timeout(gpu.rank() < 2 ? 3 : 300);
    layer.plan(gpu);
  });
  cluster.run_survivors([&](Gpu& gpu) { layer.dispatch(gpu, Phase::send); });
  cluster.run_survivors([&](Gpu& gpu) {
    layer.dispatch(gpu, Phase::receive);
    EXPECT_EQ(std::bit_cast<gpu::Failure>(gpu.status().failure).cause, gpu::Cause::mismatch);
  });
}

}  // namespace
}  // namespace stretto::test::simulation
