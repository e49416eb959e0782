// The internode kernels on simulated GPUs, in teams that no single GPU holds.
#include <bit>
#include <thread>

#include "components/tl/cuda/ep/internode/relay_map_builder.h"
#include "simulation/layer.h"
#include "support/processes.h"

namespace stretto::test::simulation {
namespace {

// The rounds of a dispatch and of a combine.
struct Rounds {
  std::uint64_t dispatch;
  std::uint64_t combine;
};

Rounds check_layer(Cluster& cluster, const LayerOptions& options) {
  Layer layer(cluster, options);
  cluster.on_ranks([&](Gpu& gpu) { layer.plan(gpu); });
  layer.expect_plan();

  // A token crosses once to each node. Each message adds at most a header and some padding.
  const auto run = [&](void (Layer::*call)(Gpu&, Phase), std::uint64_t items) {
    cluster.network().take_byte_count();
    const std::uint64_t before = cluster.gpu(0).rounds();
    cluster.on_ranks([&](Gpu& gpu) {
      (layer.*call)(gpu, Phase::send);
      EXPECT_TRUE(gpu.has_open_call());
      (layer.*call)(gpu, Phase::receive);
      EXPECT_FALSE(gpu.has_open_call());
    });
    const std::uint64_t rounds = cluster.gpu(0).rounds() - before;
    const std::uint64_t messages = 2 * rounds * cluster.size() * (cluster.nodes().count() - 1);
    const std::uint64_t least =
        layer.crossings() * (12 * options.top_k + 4 + 4 * items + 4 * options.hidden);
    const std::uint64_t bytes = cluster.network().take_byte_count();
    EXPECT_GE(bytes, least);
    EXPECT_LE(bytes, least + messages * gpu::min_put_bytes);
    return rounds;
  };
  const Rounds rounds{run(&Layer::dispatch, 1), run(&Layer::combine, options.top_k)};
  layer.expect_dispatch();
  layer.expect_combine();
  return rounds;
}

const Labels unequal_nodes{0, 1, 0, 2, 1, 0, 0};

TEST(Simulation, UnequalNodesWorkInMoreRoundsThanARingHolds) {
  Cluster cluster({.nodes = unequal_nodes, .blocks = 3, .chunk_bytes = 2 * kib});
  for (const bool by_rank : {false, true}) {
    const Rounds rounds = check_layer(cluster, {.max_tokens = 90, .by_rank = by_rank});
    EXPECT_GT(rounds.dispatch, gpu::ring_depth);
  }
  check_layer(cluster, {.max_tokens = 1100, .top_k = 1, .hidden = 4, .capacity = 300});
  check_layer(cluster, {.top_k = 32, .local_experts = 40, .by_rank = true, .capacity = 30});
}

TEST(Simulation, TwoCallsStayOpenAroundAThird) {
  Cluster cluster({.nodes = unequal_nodes, .blocks = 2, .chunk_bytes = 2 * kib});
  Layer first(cluster, {.seed = 1, .max_tokens = 70});
  Layer second(cluster, {.seed = 2, .max_tokens = 70, .by_rank = true});
  Layer third(cluster, {.seed = 3});
  cluster.on_ranks([&](Gpu& gpu) {
    first.plan(gpu);
    second.plan(gpu);
    first.dispatch(gpu, Phase::send);
    second.combine(gpu, Phase::send);
    third.plan(gpu);
    third.combine(gpu, Phase::send);
    third.combine(gpu, Phase::receive);
    second.combine(gpu, Phase::receive);
    first.dispatch(gpu, Phase::receive);
  });
  first.expect_dispatch();
  second.expect_combine();
  third.expect_combine();
}

TEST(Simulation, ACallWhileThreeAreOpenFails) {
  for (const bool is_plan : {false, true}) {
    Cluster cluster({.nodes = unequal_nodes, .blocks = 2});
    std::deque<Layer> layers;
    for (std::uint64_t seed = 0; seed <= gpu::rings_per_queue; ++seed) {
      Layer& layer = layers.emplace_back(cluster, LayerOptions{.seed = seed});
      cluster.on_ranks([&](Gpu& gpu) { layer.plan(gpu); });
    }
    for (std::uint32_t open = 0; open < gpu::rings_per_queue; ++open) {
      cluster.on_ranks([&](Gpu& gpu) { layers[open].dispatch(gpu, Phase::send); });
    }
    std::deque<std::jthread> streams;
    for (Rank rank = 0; rank < cluster.size(); ++rank) {
      streams.emplace_back([&, rank] {
        Gpu& gpu = cluster.gpu(rank);
        is_plan ? layers.back().plan(gpu) : layers.back().combine(gpu, Phase::send);
        EXPECT_EQ(std::bit_cast<gpu::Failure>(gpu.status().failure).cause,
                  gpu::Cause::no_free_ring);
      });
    }
  }
}

// A chunk holds 14 tokens, but among 12 nodes only a sixth of them go to each.
TEST(Simulation, RoundsAreAsLongAsTheRoutingAllows) {
  Cluster cluster({.nodes = equal_nodes(12, 1), .chunk_bytes = 2688});
  LayerOptions options{.max_tokens = 140, .top_k = 2};
  EXPECT_LE(check_layer(cluster, options).dispatch, 5U);
  options.favours_rank_0 = true;
  EXPECT_EQ(check_layer(cluster, options).dispatch, 10U);
}

TEST(Simulation, ABadIndexIsFoundByAllRanks) {
  Cluster cluster({.nodes = unequal_nodes});
  Layer layer(cluster, {});
  layer.first_index_of(1) = 14;
  cluster.on_ranks([&](Gpu& gpu) {
    layer.plan(gpu);
    EXPECT_EQ(layer.report_of(gpu.rank()).bad_index_on, 2U);
  });
}

// A window holds five of a combine's tokens if each names all eight ranks of a node, but few do.
TEST(Simulation, NineNodesOfEightWork) {
  Cluster cluster({.nodes = equal_nodes(9, 8), .half_window_bytes = 144 * kib});
  EXPECT_LE(check_layer(cluster, {.max_tokens = 16, .hidden = 100}).combine, 2U);
}

// The parameter is the number of ranks on each node.
class HugeTeam : public testing::TestWithParam<Rank> {};

TEST_P(HugeTeam, Of512RanksWorks) {
  if (asked_for("STRETTO_TEST_EP_HUGE", 0) == 0) {
    GTEST_SKIP() << "slow, and needs 4 GB: set STRETTO_TEST_EP_HUGE=1";
  }
  const bool by_rank = GetParam() != 8;
  Cluster cluster(
      {.nodes = equal_nodes(512 / GetParam(), GetParam()), .half_window_bytes = 2 * mib});
  check_layer(cluster, {.max_tokens = 12, .local_experts = by_rank ? 8U : 1U, .by_rank = by_rank});
}

INSTANTIATE_TEST_SUITE_P(Simulation, HugeTeam, testing::Values(8, 64));

TEST(Simulation, AFailureNamesAnyOf512Ranks) {
  const ClusterOptions options{.nodes = equal_nodes(512, 1)};
  Cluster cluster(options);
  Gpu& gpu = cluster.gpu(0);
  gpu.status().exited[gpu::global_rank_id(500)] = 1;
  Layer(cluster, {.max_tokens = 1}).plan(gpu);
  const auto failure = std::bit_cast<gpu::Failure>(gpu.status().failure);
  EXPECT_EQ(failure.cause, gpu::Cause::exited);
  EXPECT_EQ(failure.culprit, gpu::global_rank_id(500));
}

TEST(Simulation, TheTrialFindsLostAndLateData) {
  using Fault = gpu::TrialOutcome::Fault;
  for (const auto& [fault, found] :
       {std::pair(Network::Fault::none, Fault::none),
        std::pair(Network::Fault::loses_them, Fault::no_signal),
        std::pair(Network::Fault::signals_before_the_last_byte, Fault::wrong_data)}) {
    Cluster cluster({.nodes = {0, 1, 2, 2, 2}, .fault = fault});
    const Fault expected = found;
    cluster.on_ranks([&](Gpu& gpu) {
      const bool is_hit = gpu.rank() == 0 && expected != Fault::none;
      const auto outcome = gpu.run_trial(is_hit && expected == Fault::no_signal ? 0.5 : 100);
      EXPECT_EQ(outcome.fault, is_hit ? expected : Fault::none);
    });
    if (found == Fault::none) {
      check_layer(cluster, {});
    }
  }
}

TEST(Chunks, TakeAtMost768MiBInAnyTeam) {
  Labels one_beside_many = equal_nodes(8, 64);
  one_beside_many.back() = 8;
  for (const auto& [labels, chunk_bytes] :
       {std::pair(equal_nodes(2, 8), 2 * mib), std::pair(equal_nodes(9, 8), 2 * mib),
        std::pair(equal_nodes(32, 8), std::size_t{541'184}),
        std::pair(equal_nodes(512, 1), 32 * kib),
        std::pair(one_beside_many, std::size_t{64'640})}) {
    const Grouping nodes(labels);
    const gpu::RelayMapBuilder builder(nodes, labels.size());
    gpu::RelayTables tables{};
    for (Rank rank = 0; rank < labels.size(); ++rank) {
      const gpu::RelayMap relay_map = builder.build_for(rank, tables);
      ASSERT_EQ(gpu::default_chunk_bytes(relay_map), chunk_bytes);
      ASSERT_LE(gpu::queue_memory_bytes(relay_map, chunk_bytes), 768 * mib);
    }
  }
}

TEST(Relays, StayOnTheirRailBetweenEqualNodes) {
  const Grouping nodes(equal_nodes(64, 8));
  for (Rank rank = 8; rank < 512; ++rank) {
    ASSERT_EQ(ep::Relays(nodes).first_hop(rank, 3), rank % 8);
  }
}

}  // namespace
}  // namespace stretto::test::simulation
