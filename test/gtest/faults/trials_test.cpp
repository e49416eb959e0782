// Ranks that are killed, stopped or cut off, on each host transport. tl/mlx5's are with its model.
#include <fmt/core.h>
#include <stretto/faults.h>

#include "algorithms/harness/case.h"
#include "base/clock.h"
#include "build_config.h"
#include "faults/strike.h"
#include "hier/namespaces.h"
#include "perf/ep/batch.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

const std::vector<Op> every_op(all_collectives.begin(), all_collectives.end());

std::string name_of_blow(const testing::TestParamInfo<Blow>& test) {
  return std::array{"kill", "stop", "cut_link"}[static_cast<std::size_t>(test.param)];
}

// Plans, dispatches and combines, with new routing in each round.
Ending run_experts(const launch::Member& member, std::uint64_t seed, double timeout) {
  using namespace perf::ep;
  const Workload workload{.tokens = {40, 0, 7, 90},
                          .seed = seed,
                          .room = any_routing,
                          .hidden = seed % 2 == 0 ? 64U : 2048U};
  const auto batch = std::make_shared<Batch>(seat_of(member), workload, Memory{});
  batch->plan_args.timeout_seconds = timeout;
  Ending ending{.expect_no_late_write = [batch] { batch->verify(input); }};
  const auto succeeds = [&](const Request& request, Stages done) {
    post(request);
    ending.posted_at = now();
    if (member.wait(request.get()) != UCC_OK) {
      ending.message = stretto_request_error(request.get());
      return false;
    }
    batch->verify(done);
    return true;
  };
  for (std::uint64_t round = 1; ending.message.empty(); ++round) {
    if (succeeds(batch->plan(), planned) && succeeds(batch->dispatch(), planned | dispatched)) {
      succeeds(batch->combine(), planned | dispatched | combined);
    }
    batch->load({.routing = round, .payload = round});
  }
  return ending;
}

using OnOneNode = testing::TestWithParam<Blow>;
INSTANTIATE_TEST_SUITE_P(Trials, OnOneNode, testing::Values(Blow::kill, Blow::stop), name_of_blow);

TEST_P(OnOneNode, Shm) {
  run_trials(GetParam(),
             [](const Strike& strike) { strike({{{{"TLS", "shm"}}}, "shm/", every_op}); });
}

TEST_P(OnOneNode, Experts) {
  run_trials(GetParam(), [](const Strike& strike) { strike({.other_calls = run_experts}); });
}

class BetweenNamespaces : public testing::TestWithParam<Blow> {
 protected:
  void SetUp() override {
#ifndef HAVE_UCX
    GTEST_SKIP() << "this build has no tl/ucp";
#endif
    const auto try_it = [](const ucc_oob_coll_t&) { return LinkedNamespaces().enter(0), 0; };
    if (launch::run_local_ranks(1, try_it) != 0) {
      GTEST_SKIP() << "network namespaces cannot be made here";
    }
  }

  static void run(Scene scene) {
    run_trials(GetParam(), [&](const Strike& strike) {
      const LinkedNamespaces namespaces;
      setenv("UCX_TLS", "tcp,sm", 1);
      setenv("UCX_NET_DEVICES", LinkedNamespaces::device, 1);
      scene.enter = [&](Rank rank) { namespaces.enter(rank / 2); };
      scene.cut_link = [] {
        const std::string command =
            fmt::format("PATH=$PATH:/usr/sbin ip link set {} down", LinkedNamespaces::device);
        EXPECT_EQ(std::system(command.c_str()), 0);
      };
      strike(scene);
    });
  }
};
INSTANTIATE_TEST_SUITE_P(Trials, BetweenNamespaces,
                         testing::Values(Blow::kill, Blow::stop, Blow::cut_link), name_of_blow);

TEST_P(BetweenNamespaces, Ucp) { run({{{{"TLS", "ucp"}}}, "ucp/", every_op}); }

TEST_P(BetweenNamespaces, Hier) {
  run({{{{"TL_HIER_TUNE", "inf"}}},
       "hier/",
       {Op::allgather, Op::allreduce, Op::alltoall, Op::alltoallv, Op::barrier, Op::bcast,
        Op::reduce, Op::reduce_scatter}});
}

TEST_P(BetweenNamespaces, Experts) { run({.other_calls = run_experts}); }

}  // namespace
}  // namespace stretto::test
