// tl/hier on the test network.
#include <gtest/gtest.h>

#include <list>

#include "algorithms/harness/forcing.h"
#include "algorithms/harness/run_case.h"

namespace stretto::test {
namespace {

constexpr std::array served{Op::allgather,      Op::allgatherv,     Op::allreduce, Op::alltoall,
                            Op::alltoallv,      Op::barrier,        Op::bcast,     Op::reduce,
                            Op::reduce_scatter, Op::reduce_scatterv};

// A letter for each rank names its node.
constexpr std::array equal_layouts{"aabb", "abab", "aaabbbccc", "abcddcbaabcd"};
constexpr std::array unequal_layouts{"aab",  "abb",     "aba",
                                     "aaab", "abcbcbd", "abbcccddddeeeeeffffff"};

JobOptions options_for(std::string_view layout, std::uint64_t seed, Settings settings = {}) {
  settings.insert(settings.begin(), {"TLS", "test,hier"});
  JobOptions options{.size = static_cast<Rank>(layout.size()), .seed = seed, .settings = settings};
  for (const char node : layout) {
    options.node_map.emplace_back(1, node);
  }
  return options;
}

// Small limits make short calls take several rounds, and blocks take every route.
Settings tight_limits(std::uint64_t seed, const char* rules = "inf") {
  return {{"TL_HIER_TUNE", rules},
          {"TL_HIER_SCRATCH_SIZE", std::array{"4M", "64", "200", "4k"}[seed % 4]},
          {"TL_HIER_A2AV_SPLIT_NODE_THRESH", seed % 3 == 0 ? "1k" : "24"},
          {"COUNTER_START", "4294967290"}};
}

TEST(Hier, EveryCollectiveMatchesTheReferenceOnEveryLayout) {
  std::vector<const char*> layouts(equal_layouts.begin(), equal_layouts.end());
  layouts.insert(layouts.end(), unequal_layouts.begin(), unequal_layouts.end());
  for (const char* layout : layouts) {
    SCOPED_TRACE(layout);
    for (std::uint64_t seed = 0; seed < 4 * seed_count(); ++seed) {
      Job job(options_for(layout, seed, tight_limits(seed)));
      for (const Op op : served) {
        for (std::uint64_t draw = 0; draw < 6; ++draw) {
          run_case(job, random_case(op, job.size(), 100 * seed + draw, 40), "hier/");
        }
      }
    }
  }
}

TEST(Hier, SplitRailServesEqualNodesAndLeavesOthersToTheNextChoice) {
  const char* rule = "allreduce:@split_rail";
  for (std::uint64_t seed = 0; seed < 4 * seed_count(); ++seed) {
    for (const char* layout : equal_layouts) {
      Job job(options_for(layout, seed, tight_limits(seed, rule)));
      for (std::uint64_t draw = 0; draw < 10; ++draw) {
        run_case(job, random_case(Op::allreduce, job.size(), 100 * seed + draw), "hier/split_rail");
      }
    }
  }
  Job job(options_for("aaab", 1, {{"TL_HIER_TUNE", rule}}));
  run_case(job, {.op = Op::allreduce, .size = 4, .count = 9});
}

TEST(Hier, UpstreamsRulesChooseItsAlgorithms) {
  Job job(options_for("aabb", 1,
                      {{"CL_HIER_TUNE", "allreduce:@1#alltoallv:@node_split#bcast:@2step"}}));
  run_case(job, {.op = Op::allreduce, .size = 4}, "hier/split_rail");
}

TEST(Hier, LeavesToTheFlatTransportWhatItCannotHelp) {
  Job job(options_for("aabb", 1));
  run_case(job, {.op = Op::alltoall, .size = 4, .count = 256}, "hier/");
  run_case(job, {.op = Op::alltoall, .size = 4, .count = 257}, "test/");
  run_case(job, {.op = Op::bcast, .size = 2, .active_set = ActiveSet{1, 2}, .tag = 7}, "test/");
  run_case(job, job.make_team({0, 2}), {.op = Op::allreduce, .size = 2}, "test/");
  run_case(job, job.make_team({2, 3}), {.op = Op::allreduce, .size = 2}, "test/");
  run_case(job, job.make_team({3, 0, 2}), {.op = Op::allreduce, .size = 3}, "hier/");
}

TEST(Hier, ManyCallsMayBeInFlight) {
  for (std::uint64_t seed = 0; seed < 4 * seed_count(); ++seed) {
    Job job(options_for("abbcacb", seed, tight_limits(seed)));
    std::list<CheckedCalls> calls;
    for (const Op op : served) {
      for (const Op flat_or_not : {op, Op::scatter}) {
        calls.emplace_back(random_case(flat_or_not, job.size(), seed, 20), job.world()).post(job);
      }
    }
    job.progress_until([&] { return std::ranges::all_of(calls, &CheckedCalls::have_ended); });
    std::ranges::for_each(calls, &CheckedCalls::verify);
    job.require_quiet();
  }
}

// With 4 nodes a leader's exchange is one message to each other leader, and a tree has 3 edges.
TEST(Hier, MessagesBetweenNodesDoNotGrowWithTheRanksOfANode) {
  for (const char* layout : {"aabbccdd", "abcdabcdabcdabcdabcdabcdabcdabcd"}) {
    Job hier(options_for(layout, 1));
    Job flat(options_for(layout, 1, {{"TLS", "test"}}));
    for (const Op op : served) {
      const auto crossings = [&](Job& job) {
        job.network().reset_traffic();
        run_case(job, {.op = op, .size = job.size(), .root = 1, .count = 2, .seed = 1});
        return job.network().sent_by_all().between_nodes.messages;
      };
      const std::uint64_t messages = crossings(hier);
      EXPECT_LE(messages, op == Op::bcast || op == Op::reduce ? 3 : 12) << name_of(op) << layout;
      EXPECT_LT(messages, crossings(flat)) << name_of(op) << ' ' << layout;
    }
  }
}

// Rank 0 sends one byte less to rank 2, and one more to rank 3, than they expect.
TEST(Hier, CountsThatDifferAreCaughtEvenIfTheirTotalsAgree) {
  Job job(options_for("aabb", 1, {{"LOG_LEVEL", "fatal"}}));
  std::array<std::uint32_t, 4> even{2, 2, 2, 2};
  std::array<std::uint32_t, 4> uneven{2, 2, 1, 3};
  std::array<std::uint32_t, 4> offsets{0, 4, 8, 12};
  std::array<std::array<char, 16>, 8> buffers{};
  const auto side = [&](Rank buffer, auto& counts) {
    return ucc_coll_buffer_info_v_t{
        buffers[buffer].data(), reinterpret_cast<ucc_count_t*>(counts.data()),
        reinterpret_cast<ucc_aint_t*>(offsets.data()), UCC_DT_INT8, UCC_MEMORY_TYPE_HOST};
  };
  std::array<ucc_coll_req_h, 4> requests{};
  for (Rank rank = 0; rank < 4; ++rank) {
    ucc_coll_args_t args{.coll_type = UCC_COLL_TYPE_ALLTOALLV,
                         .src = {.info_v = side(rank, rank == 0 ? uneven : even)},
                         .dst = {.info_v = side(4 + rank, even)}};
    ASSERT_EQ(ucc_collective_init_and_post(&args, &requests[rank], job.world()[rank]), UCC_OK);
  }
  const auto has_ended = [](ucc_coll_req_h it) {
    return ucc_collective_test(it) != UCC_INPROGRESS;
  };
  job.progress_until([&] { return std::ranges::all_of(requests, has_ended); }, 10);
  EXPECT_EQ(ucc_collective_test(requests[2]), UCC_ERR_INVALID_PARAM);
  EXPECT_EQ(ucc_collective_test(requests[3]), UCC_ERR_INVALID_PARAM);
  std::ranges::for_each(requests, ucc_collective_finalize);
}

// Each rank in turn stays away. The others either get the right result or fail, and then leave
// their buffers alone when it comes after all.
TEST(Hier, ALateRankCausesNoFalseSuccessAndNoLaterWrite) {
  for (const Op op : served) {
    for (Rank late = 0; late < 4; ++late) {
      Job job(options_for("abab", late,
                          {{"LOG_LEVEL", "fatal"}, {"TL_HIER_A2AV_SPLIT_NODE_THRESH", "16"}}));
      CheckedCalls trials(
          {.op = op, .size = 4, .count = 2 + late * 3, .seed = late, .timeout_seconds = 0.01},
          job.world(), "hier/");
      const auto run = [&](auto takes_part) {
        for (Rank rank = 0; rank < 4; ++rank) {
          if (takes_part(rank)) {
            trials[rank].post();
          }
        }
        job.progress_until([&] { return trials.have_ended(); }, 10);
        for (Rank rank = 0; rank < 4; ++rank) {
          if (takes_part(rank)) {
            trials[rank].status() == UCC_OK ? trials[rank].verify() : trials[rank].accept_result();
          }
        }
      };
      run([&](Rank rank) { return rank != late; });
      run([&](Rank rank) { return rank == late; });
      std::ranges::for_each(trials, &CheckedCall::verify_buffers);
    }
  }
}

}  // namespace
}  // namespace stretto::test
