// Jobs on the test network that force each algorithm in turn, tl/hier's too.
#pragma once

#include "algorithms/harness/forcing.h"
#include "faults/outcomes.h"

namespace stretto::test {

inline constexpr Rank faulty_size = 5;

// One algorithm, with the options of a job that forces it.
struct Forced {
  Op op;
  std::string choice = {};
  JobOptions options = {.size = faulty_size};

  Case small_case() const {
    return {.op = op,
            .size = options.size,
            .root = 2,
            .count = 13,
            .in_place = InPlace::some,
            .seed = 3};
  }
};

inline void for_each_algorithm(const std::function<void(const Forced&)>& visit) {
  for (std::uint64_t seed = 0; seed < seed_count(); ++seed) {
    const auto force = [&](Op op, std::string choice, Settings settings,
                           std::vector<std::string> nodes = {}) {
      SCOPED_TRACE(fmt::format("{} by {}, seed {}", name_of(op), choice, seed));
      settings.insert(settings.end(), {{"TL_TEST_KN_RADIX", "2"}, {"LOG_LEVEL", "fatal"}});
      const JobOptions options{
          .size = nodes.empty() ? faulty_size : static_cast<Rank>(nodes.size()),
          .seed = hash_of(seed, choice, name_of(op)),
          .settings = std::move(settings),
          .node_map = std::move(nodes),
          .piece_bytes = 24};
      visit({op, std::move(choice), options});
    };
    for (const AlgorithmSet& algorithm_set : all_algorithm_sets()) {
      for (const Algorithm* algorithm : algorithm_set.algorithms) {
        force(algorithm->op, choice_of(*algorithm), {{"TL_TEST_TUNE", algorithm_set.tune}});
      }
    }
    for (const auto& [op, name] : {std::pair(Op::allgather, "gab"),
                                   {Op::allreduce, "rab"},
                                   {Op::allreduce, "split_rail"},
                                   {Op::alltoall, "node_split"},
                                   {Op::alltoallv, "node_split"},
                                   {Op::barrier, "2step"},
                                   {Op::bcast, "2step"},
                                   {Op::reduce, "2step"},
                                   {Op::reduce_scatter, "rrs"}}) {
      std::vector<std::string> nodes{"0", "1", "0", "1", "0"};
      nodes.resize(name == std::string_view("split_rail") ? 4 : 5);  // It needs equal nodes.
      force(op, fmt::format("hier/{}", name),
            {{"TLS", "test,hier"}, {"TL_HIER_TUNE", fmt::format("{}:inf:@{}", name_of(op), name)}},
            nodes);
    }
  }
}

// A synchronising call, which must fail on each of these handles. Returns the messages.
inline std::vector<std::string> fail_a_barrier(Job& job, const TeamHandles& handles) {
  std::vector<ucc_coll_req_h> requests(handles.size());
  for (std::size_t index = 0; index < handles.size(); ++index) {
    ucc_coll_args_t args = barrier;
    launch::check(ucc_collective_init_and_post(&args, &requests[index], handles[index]), "posting");
  }
  std::vector<std::string> messages;
  for (ucc_coll_req_h request : requests) {
    job.progress_until([&] { return ucc_collective_test(request) != UCC_INPROGRESS; },
                       /*patience_seconds=*/20);
    EXPECT_LT(ucc_collective_test(request), UCC_OK);
    messages.emplace_back(stretto_request_error(request));
    ucc_collective_finalize(request);
  }
  return messages;
}

}  // namespace stretto::test
