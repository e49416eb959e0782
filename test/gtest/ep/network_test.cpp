// The host algorithms on the test network, which delays, reorders and counts their messages.
#include <gtest/gtest.h>

#include <numeric>

#include "algorithms/harness/forcing.h"
#include "algorithms/harness/job.h"
#include "components/tl/cuda/ep/internode/relay_map_builder.h"
#include "perf/ep/batch.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

using namespace perf::ep;

// All ranks of a workload. Their nodes make tl/hier take the calls, unless there is only one.
class Cluster {
 public:
  Cluster(const Workload& workload, const char* tuning) : job_(options_for(workload, tuning)) {
    for (Rank rank = 0; rank < job_.size(); ++rank) {
      batches_.emplace_back(RankHandles{job_.context(rank), job_.world()[rank], rank}, workload,
                            Memory{});
    }
  }

  // Runs a call on all ranks, and returns what the network carried for it.
  template <class Call>
  SentTraffic run(Call call) {
    std::vector<Request> requests;
    for (Batch& batch : batches_) {
      requests.push_back(call(batch));
    }
    job_.network().reset_traffic();
    for (const Request& request : requests) {
      post(request);
    }
    for (const Request& request : requests) {
      job_.progress_until([&] { return ucc_collective_test(request.get()) != UCC_INPROGRESS; });
      EXPECT_EQ(ucc_collective_test(request.get()), UCC_OK);
    }
    job_.require_quiet();
    return job_.network().sent_by_all();
  }

  void plan() {
    for (Batch& batch : batches_) {
      post(batch.plan());
    }
    for (Batch& batch : batches_) {
      const auto status = [&] { return ucc_collective_test(batch.plan().get()); };
      job_.progress_until([&] { return status() != UCC_INPROGRESS; });
      batch.verify_plan(status());
    }
  }

  template <class Count>
  std::uint64_t total(Count count) {
    std::uint64_t sum = 0;
    for (Batch& batch : batches_) {
      sum += count(batch);
    }
    return sum;
  }

  std::deque<Batch>& batches() { return batches_; }

 private:
  static JobOptions options_for(const Workload& workload, const char* tuning) {
    JobOptions options{.size = workload.ranks(),
                       .seed = workload.seed,
                       .settings = {{"TLS", "test,hier"}, {"TL_HIER_TUNE", tuning}},
                       .piece_bytes = std::size_t{64} << workload.seed % 7};
    for (const Rank node : workload.nodes) {
      options.node_map.push_back(std::to_string(node));
    }
    return options;
  }

  Job job_;
  std::deque<Batch> batches_;
};

Workload spread_over(const std::vector<Rank>& nodes, std::uint64_t seed) {
  Workload workload{.nodes = nodes,
                    .seed = seed,
                    .routing = Routing::ragged,
                    .layout = static_cast<stretto_ep_layout_t>(seed % 3),
                    .capacity_factor = 1,
                    .hidden = 8 + 16 * (seed % 5)};
  for (Rank rank = 0; rank < nodes.size(); ++rank) {
    workload.tokens.push_back((seed + 7 * rank) % 30);
  }
  return workload;
}

const std::vector<std::vector<Rank>> placements{
    {0, 0, 0, 0, 0}, {0, 0, 0, 1}, {0, 1, 0, 1, 2, 2, 0, 3}, {0, 0, 0, 0, 1, 1, 1, 1}};

TEST(TestNetwork, ResultsDoNotDependOnTiming) {
  for (std::uint64_t seed = 1; seed <= 24 * seed_count(); ++seed) {
    Workload workload = spread_over(placements[seed % placements.size()], seed);
    workload.capacity_factor = seed % 5 == 0 ? 0.7 : 1;
    workload.cast = seed % 7 < 3 ? STRETTO_EP_CAST_FP8 : STRETTO_EP_CAST_NONE;
    workload.weighted = !workload.by_rank();
    workload.return_weights = true;
    SCOPED_TRACE(workload.describe());
    Cluster cluster(workload, seed % 11 < 8 ? "dispatch:@relayed" : "dispatch:@direct");
    cluster.plan();
    cluster.run([](Batch& batch) { return batch.dispatch(); });
    cluster.run([](Batch& batch) { return batch.combine(); });
    for (Batch& batch : cluster.batches()) {
      batch.verify(planned | dispatched | combined);
    }
  }
}

TEST(TestNetwork, ATeamOf512RanksWorks) {
  if (asked_for("STRETTO_TEST_EP_HUGE", 0) == 0) {
    GTEST_SKIP() << "slow: set STRETTO_TEST_EP_HUGE=1";
  }
  Workload workload{.tokens = std::vector<std::uint64_t>(512, 2), .local_experts = 1, .hidden = 8};
  for (Rank rank = 0; rank < workload.ranks(); ++rank) {
    workload.nodes.push_back(rank / 8);
  }
  Cluster cluster(workload, "");
  cluster.plan();
  cluster.run([](Batch& batch) { return batch.dispatch(); });
  cluster.run([](Batch& batch) { return batch.combine(); });
  for (Batch& batch : cluster.batches()) {
    batch.verify(planned | dispatched | combined);
  }
}

// The handle's counters are compared with the reference elsewhere. Here the network confirms them.
TEST(TestNetwork, ATokenIsSentOnceToEachRankAndNode) {
  const auto remote_bytes = [](Batch& batch) { return batch.query().remote_bytes; };
  const auto network_bytes = [](Batch& batch) { return batch.query().network_bytes; };
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    Workload workload = spread_over(placements[2], seed);
    workload.with_weights = false;
    workload.scales_per_row = 3;
    Cluster cluster(workload, "");
    cluster.plan();

    const SentTraffic out = cluster.run([](Batch& batch) { return batch.dispatch(); });
    const std::size_t payload = cluster.batches()[0].dispatch_payload();
    std::uint64_t internode_tokens = 0;
    for (Rank src_rank = 0; src_rank < workload.ranks(); ++src_rank) {
      for (Rank node = 0; node <= workload.nodes.back(); ++node) {
        const std::int32_t tokens = cluster.batches()[src_rank].reference().tokens_for_node(node);
        internode_tokens += node == workload.nodes[src_rank] ? 0 : tokens;
      }
    }
    EXPECT_GT(internode_tokens, 0U);
    EXPECT_EQ(out.between_nodes.bytes, internode_tokens * payload);
    EXPECT_EQ(out.between_nodes.bytes, cluster.total(network_bytes));

    const SentTraffic back = cluster.run([](Batch& batch) { return batch.combine(); });
    EXPECT_EQ(back.all.bytes, cluster.total(remote_bytes));
    EXPECT_EQ(back.between_nodes.bytes, cluster.total(network_bytes));
  }
}

TEST(RelayMapBuilder, GivesBothEndsOfEveryQueue) {
  using Labels = std::vector<std::uint64_t>;
  Labels one_beside_many(gpu::max_ranks);
  one_beside_many[5] = 1;
  Labels each_alone(gpu::max_team_ranks);
  std::iota(each_alone.begin(), each_alone.end(), 0);
  for (const Labels& labels : {Labels{0, 0, 0, 1}, Labels{0, 0, 1, 1, 2, 2, 3, 3},
                               Labels{0, 1, 0, 2, 1, 0, 0}, one_beside_many, each_alone}) {
    const Grouping nodes(labels);
    const gpu::RelayMapBuilder builder(nodes, labels.size());
    std::vector<gpu::RelayTables> tables(labels.size());
    std::vector<gpu::RelayMap> views;
    for (Rank rank = 0; rank < labels.size(); ++rank) {
      views.push_back(builder.build_for(rank, tables[rank]));
    }
    for (const gpu::RelayMap& view : views) {
      EXPECT_LE(view.recv_queues, views[0].max_recv_queues);
      for (std::uint32_t queue = 0; queue < view.queues(); ++queue) {
        const gpu::QueueEndpoint back =
            views[view.endpoint(queue).peer].endpoint(view.endpoint(queue).peer_queue);
        EXPECT_EQ(back.peer, view.rank);
        EXPECT_EQ(back.peer_queue, queue);
      }
      for (Rank source_rank = 0; source_rank < view.ranks; ++source_rank) {
        if (view.is_remote(source_rank)) {
          const gpu::QueueEndpoint send_queue =
              views[source_rank].endpoint(views[source_rank].send_queue_to(view.node));
          EXPECT_EQ(send_queue.peer, nodes.members(view.node)[view.location(source_rank).relay]);
          EXPECT_EQ(send_queue.peer_queue,
                    view.index_of_recv_queue(view.location(source_rank).recv_queue));
        }
      }
    }
  }
}

}  // namespace
}  // namespace stretto::test
