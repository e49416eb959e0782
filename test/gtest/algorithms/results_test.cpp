// Every algorithm gives the reference's results on the test network.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <map>

#include "algorithms/harness/forcing.h"
#include "algorithms/harness/run_case.h"

namespace stretto::test {
namespace {

TEST(Catalogue, HasUpstreamsNamesAtUpstreamsNumbers) {
  const std::map<Op, std::string> upstream{
      {Op::allgather, "knomial ring neighbor bruck sparbit linear batched "},
      {Op::allgatherv, "ring knomial "},
      {Op::allreduce, "knomial sra_knomial sliding_window dbt ring "},
      {Op::alltoall, "pairwise bruck onesided "},
      {Op::alltoallv, "pairwise hybrid onesided "},
      {Op::barrier, "knomial "},
      {Op::bcast, "knomial sag_knomial dbt "},
      {Op::fanin, "knomial "},
      {Op::fanout, "knomial "},
      {Op::gather, "knomial "},
      {Op::gatherv, "linear "},
      {Op::reduce, "knomial dbt srg "},
      {Op::reduce_scatter, "ring knomial "},
      {Op::reduce_scatterv, "ring "},
      {Op::scatterv, "linear "}};
  std::map<Op, std::string> ours;
  for (const Algorithm* algorithm : portable_collectives()) {
    ours[algorithm->op] += std::string(algorithm->name) + " ";
  }
  EXPECT_EQ(ours.size(), collective_count);
  for (const auto& [op, names] : upstream) {
    EXPECT_EQ(ours[op].substr(0, names.size()), names);
  }
}

TEST(Catalogue, UpstreamsNumbersSelectItsAlgorithms) {
  Job job({.size = 3, .settings = {{"TL_TEST_TUNE", "allgather:@4#allreduce:@3#reduce:@2"}}});
  run_case(job, {.op = Op::allgather, .size = 3}, "test/bruck");
  run_case(job, {.op = Op::allreduce, .size = 3}, "test/dbt");
  run_case(job, {.op = Op::reduce, .size = 3}, "test/srg");
}

// A job whose radices, window and counters are drawn from the seed.
JobOptions varied_job(Rank size, std::uint64_t seed, const AlgorithmSet& algorithm_set) {
  Random random(seed);
  const std::uint64_t wrap = std::uint64_t{1} << random.pick({15, 16, 31, 32, 32});
  const auto number = [](std::uint64_t value) { return std::to_string(value); };
  return {.size = size,
          .seed = seed,
          .settings = {{"TL_TEST_TUNE", algorithm_set.tune},
                       {"TL_TEST_KN_RADIX", number(random.pick({2, 3, 4, 4, 8}))},
                       {"TL_TEST_BARRIER_KN_RADIX", number(random.pick({2, 3, 8}))},
                       {"TL_TEST_ALLTOALL_PAIRWISE_NUM_POSTS", number(random.pick({1, 2, 5, 32}))},
                       {"COUNTER_START",
                        number(wrap - 1 - random.below(algorithm_set.algorithms.size()))}},
          .rank_maps = size < 10 && random.one_in(2)};
}

TEST(Results, EveryAlgorithmOnEveryTeamSize) {
  for (std::uint64_t round = 0; round < seed_count(); ++round) {
    for (Rank size = 1; size <= 33; ++size) {
      for (const AlgorithmSet& algorithm_set : all_algorithm_sets()) {
        const std::uint64_t seed = hash_of(round, size, algorithm_set.tune);
        // A team of one has no wire, so one rank makes its calls as an active set.
        Job job(varied_job(std::max(size, 2U), seed, algorithm_set));
        for (std::uint64_t draw = 0; draw < (size < 10 ? 12 : 3); ++draw) {
          for (const Algorithm* algorithm : algorithm_set.algorithms) {
            Case test = random_case(algorithm->op, size, seed + draw, size < 10 ? 300 : 70);
            test.active_set = size == 1 ? std::optional(ActiveSet{1, 1}) : std::nullopt;
            run_case(job, test, choice_of(*algorithm));
          }
        }
      }
    }
  }
}

TEST(Results, DefaultsFollowUpstreamsThresholds) {
  struct Expectation {
    Op op;
    std::size_t count;
    std::string_view choice;
  };
  Job job({.size = 4, .piece_bytes = 4 * kib});
  for (const auto& [op, count, choice] :
       std::initializer_list<Expectation>{{Op::allgather, 1023, "test/knomial"},
                                          {Op::allgather, 1024, "test/ring"},
                                          {Op::allreduce, 4095, "test/knomial"},
                                          {Op::allreduce, 4096, "test/sra_knomial"},
                                          {Op::alltoall, 128, "test/bruck"},
                                          {Op::alltoall, 129, "test/pairwise"},
                                          {Op::alltoallv, 100, "test/pairwise"},
                                          {Op::bcast, 32767, "test/knomial"},
                                          {Op::bcast, 32768, "test/sag_knomial"},
                                          {Op::reduce, 32767, "test/knomial"},
                                          {Op::reduce, 32768, "test/srg"},
                                          {Op::reduce_scatter, 100, "test/ring"}}) {
    run_case(job, {.op = op, .size = 4, .count = count, .datatype = UCC_DT_UINT8}, choice);
  }
}

TEST(Results, ThousandsOfPieces) {
  for (const AlgorithmSet& algorithm_set : all_algorithm_sets()) {
    Job job({.size = 5, .settings = {{"TL_TEST_TUNE", algorithm_set.tune}}, .piece_bytes = 4});
    for (const Algorithm* algorithm : algorithm_set.algorithms) {
      const Op op = algorithm->op;
      if (reduces(op) || op == Op::bcast) {
        run_case(job, {.op = op, .size = 5, .root = 3, .count = 2001, .in_place = InPlace::some},
                 choice_of(*algorithm));
      }
    }
  }
}

TEST(Results, MorePiecesThanSixteenBitsCount) {
  Job job({.settings = {{"TL_TEST_TUNE", "allreduce:@direct"}}, .piece_bytes = 4});
  run_case(job, {.op = Op::allreduce, .size = 2, .count = 70000}, "test/direct");
  EXPECT_EQ(job.network().sent_by(0).all.messages / 1000, 70);
}

// Sums whose bits depend on the order of their terms: element 0 has 1e8, 1, -1e8, 1 and so on.
TEST(Results, AllRanksAndRerunsGetTheSameBits) {
  constexpr std::size_t count = 64;
  const auto term = [](Rank rank, std::size_t index) {
    return std::array{1e8F, 1.0F, -1e8F, 1.0F}[index == 0 ? rank % 4 : mix(rank, index) % 4];
  };
  for (const Algorithm* algorithm : portable_collectives()) {
    if (algorithm->op != Op::allreduce) {
      continue;
    }
    for (const Rank size : {4, 7, 13}) {
      SCOPED_TRACE(fmt::format("{} on {} ranks", algorithm->name, size));
      Job job({.size = size,
               .settings = {{"TL_TEST_TUNE", fmt::format("allreduce:@{}", algorithm->name)}}});
      std::vector<std::array<float, count>> sums(std::size_t{3} * size);
      for (std::size_t run = 0; run < 3; ++run) {
        job.network().randomize_timing();
        job.run([&](Rank rank) {
          std::array<float, count>& vector = sums[run * size + rank];
          for (std::size_t index = 0; index < count; ++index) {
            vector[index] = term(rank, index);
          }
          return ucc_coll_args_t{
              .mask = UCC_COLL_ARGS_FIELD_FLAGS,
              .coll_type = UCC_COLL_TYPE_ALLREDUCE,
              .dst = {.info = {vector.data(), count, UCC_DT_FLOAT32, UCC_MEMORY_TYPE_HOST}},
              .op = UCC_OP_SUM,
              .flags = UCC_COLL_ARGS_FLAG_IN_PLACE};
        });
      }
      for (const auto& sum : sums) {
        ASSERT_EQ(std::memcmp(sum.data(), sums[0].data(), sizeof sum), 0);
      }
      for (std::size_t index = 0; index < count; ++index) {
        double exact = 0;
        for (Rank rank = 0; rank < size; ++rank) {
          exact += term(rank, index);
        }
        ASSERT_NEAR(sums[0][index], exact, 64.0 * size);
      }
    }
  }
}

TEST(Results, NoRankLeavesABarrierBeforeTheLastHasEntered) {
  for (const Rank size : {2, 3, 9, 17}) {
    for (const bool has_sockets : {false, true}) {
      JobOptions options{.size = size, .settings = {{"TL_TEST_BARRIER_KN_RADIX", "3"}}};
      for (Rank rank = 0; has_sockets && rank < size; ++rank) {
        options.node_map.push_back(fmt::format("0:{}", rank % 4));
      }
      Job job(options);
      for (Rank late = 0; late < size; ++late) {
        for (const Op op : {Op::barrier, Op::fanin, Op::fanout}) {
          const Rank root = op == Op::fanout ? late : (late + 1) % size;
          CheckedCalls checked_calls({.op = op, .size = size, .root = root}, job.world());
          for (Rank rank = 0; rank < size; ++rank) {
            ASSERT_EQ(rank == late ? UCC_OK : checked_calls[rank].post(), UCC_OK);
          }
          job.progress_until_standstill();
          for (Rank rank = 0; rank < size; ++rank) {
            if (rank != late && (op != Op::fanin || rank == root)) {
              ASSERT_EQ(checked_calls[rank].status(), UCC_INPROGRESS)
                  << name_of(op) << ", rank " << rank;
            }
          }
          ASSERT_EQ(checked_calls[late].post(), UCC_OK);
          job.progress_until([&] { return checked_calls.have_ended(); });
          checked_calls.verify();
        }
      }
    }
  }
}

TEST(Results, OneEdgeOfATreeEntersEachSocket) {
  constexpr Rank size = 14;
  constexpr Rank sockets = 4;
  JobOptions options{.size = size, .piece_bytes = kib};
  for (Rank rank = 0; rank < size; ++rank) {
    options.node_map.push_back(fmt::format("0:{}", rank < 13 ? rank % 3 : 3));
  }
  Job job(options);
  const auto intersocket_messages = [&](const Case& test) {
    job.network().reset_traffic();
    run_case(job, test, "test/knomial");
    return job.network().sent_by_all().between_sockets.messages;
  };
  for (Rank root = 0; root < size; ++root) {
    for (const Op op : {Op::bcast, Op::reduce, Op::fanin, Op::fanout}) {
      EXPECT_EQ(intersocket_messages({.op = op, .size = size, .root = root, .count = 9}),
                sockets - 1)
          << name_of(op) << " with root " << root;
    }
    for (const Op op : {Op::bcast, Op::reduce}) {
      run_case(job, random_case(op, size, root, 1000));
      Case subset = random_case(op, size / 2, root);
      subset.active_set = {size - 1, -2};
      run_case(job, subset);
    }
  }
  EXPECT_EQ(intersocket_messages({.op = Op::barrier, .size = size}), sockets * (sockets - 1));
}

TEST(Results, NoRankOfADoubleTreeSendsTheVectorTwice) {
  for (Rank size = 2; size <= 20; ++size) {
    Job job({.size = size, .settings = {{"TL_TEST_TUNE", "bcast:@dbt"}}, .piece_bytes = 64});
    job.network().reset_traffic();
    run_case(job, {.op = Op::bcast, .size = size, .root = size / 3, .count = 100}, "test/dbt");
    for (Rank rank = 0; rank < size; ++rank) {
      EXPECT_LE(job.network().sent_by(rank).all.bytes, 400) << rank << " of " << size;
    }
  }
}

// In place, the count is the total, and the first ranks take what does not divide.
TEST(Results, AnInPlaceReduceScatterMayBeUneven) {
  constexpr Rank size = 7;
  for (const std::string_view algorithm : {"ring", "knomial", "direct"}) {
    Job job({.size = size,
             .settings = {{"TL_TEST_TUNE", fmt::format("reduce_scatter:@{}", algorithm)}}});
    for (const Rank count : {3, 7 * 20 + 4}) {
      std::vector<std::vector<Rank>> vectors(size, all_ranks(count));
      job.run(
          [&](Rank rank) {
            return ucc_coll_args_t{
                .mask = UCC_COLL_ARGS_FIELD_FLAGS,
                .coll_type = UCC_COLL_TYPE_REDUCE_SCATTER,
                .dst = {.info = {vectors[rank].data(), count, UCC_DT_UINT32, UCC_MEMORY_TYPE_HOST}},
                .flags = UCC_COLL_ARGS_FLAG_IN_PLACE};
          },
          algorithm);
      for (Rank rank = 0, index = 0; rank < size; ++rank) {
        for (Rank left = count / size + (rank < count % size ? 1 : 0); left > 0; --left, ++index) {
          ASSERT_EQ(vectors[rank][index], size * index) << algorithm << " on rank " << rank;
        }
      }
    }
  }
}

}  // namespace
}  // namespace stretto::test
