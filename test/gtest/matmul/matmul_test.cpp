#include <cstring>
#include <deque>

#include "components/tl/cuda/matmul/tiling.h"
#include "cuda/rig.h"
#include "perf/matmul/checked_matmul.h"
#include "support/calls.h"

namespace stretto::test {
namespace {

using perf::matmul::CheckedMatmul;
using perf::matmul::Problem;
using perf::matmul::Scaling;
using testing::HasSubstr;
using Args = stretto_matmul_reduce_scatter_args_t;

void expect_exact_cover(std::uint32_t m, std::uint32_t n, Rank ranks, std::size_t window) {
  SCOPED_TRACE(testing::Message() << m << " x " << n << " on " << ranks << " in " << window);
  const gpu::Tiling tiling(m, n, ranks, window);
  ASSERT_LE(tiling.slot_bytes() * ranks * (tiling.rounds() > 1 ? 2 : 1), window);
  ASSERT_EQ(tiling.shares().first(ranks), m);
  std::uint32_t row = 0;
  std::uint32_t column = 0;
  std::uint64_t elements = 0;
  for (std::uint64_t round = 0; round < tiling.rounds(); ++round) {
    const gpu::Chunk chunk = tiling.chunk(round);
    ASSERT_TRUE(chunk.first_row == row && chunk.first_column == column);
    ASSERT_EQ(chunk.columns % gpu::columns_per_vector, 0);
    ASSERT_LE(chunk.scales_offset() + (chunk.rows + chunk.columns) * sizeof(float),
              tiling.slot_bytes());
    for (Rank owner = 0; owner < ranks; ++owner) {
      elements += std::uint64_t{chunk.rows_of(tiling.shares(), owner)} * chunk.columns;
    }
    column = (column + chunk.columns) % n;
    row += column == 0 ? chunk.rows : 0;
  }
  EXPECT_EQ(elements, std::uint64_t{m} * n);
}

TEST(MatmulTiling, ChunksFitTheirSlotsAndCoverTheProductOnce) {
  for (const Rank ranks : {1, 3, 8, 64}) {
    for (const std::size_t window : {64 * kib, 1000 * kib, 128 * mib}) {
      for (const std::uint32_t m : {0, 1, 7, 513, 8191}) {
        for (const std::uint32_t n : {0, 8, 776, 7168}) {
          expect_exact_cover(m, n, ranks, window);
        }
      }
    }
  }
  expect_exact_cover(INT32_MAX, 8, 8, 4096 * mib);
  expect_exact_cover(1, INT32_MAX - 7, 8, 4096 * mib);
}

ucc_status_t try_init(const Args& args, const Member& member) {
  ucc_coll_req_h request = nullptr;
  return stretto_matmul_reduce_scatter_init(&args, &request, member.team());
}

// Arguments are checked before any GPU is touched, so these run everywhere.
TEST(MatmulArguments, BadOnesAreRefusedByName) {
  alignas(16) static std::array<float, 8> memory;
  const Args good{.struct_size = sizeof(Args),
                  .m = 4,
                  .n = 8,
                  .k = 32,
                  .a = {memory.data()},
                  .b = {memory.data()},
                  .out = memory.data()};
  const std::vector<std::pair<const char*, void (*)(Args&)>> mistakes{
      {"struct_size is 8", [](Args& args) { args.struct_size = 8; }},
      {"m is 2147483648", [](Args& args) { args.m = 1U << 31; }},
      {"n is 12, but must be a multiple of 8", [](Args& args) { args.n = 12; }},
      {"k is 24, but must be a multiple of 16", [](Args& args) { args.k = 24; }},
      {"k is 0", [](Args& args) { args.k = 0; }},
      {"op is 2", [](Args& args) { args.op = UCC_OP_MAX; }},
      {"input is 16843009", [](Args& args) { std::memset(&args.input, 1, sizeof args.input); }},
      {"a.stride is 16", [](Args& args) { args.a.stride = 16; }},
      {"b.data is NULL", [](Args& args) { args.b.data = nullptr; }},
      {"not aligned to 16", [](Args& args) { args.a.data = &memory[1]; }},
      {"must be 0, 1 or 8", [](Args& args) { args.b = {memory.data(), 0, memory.data(), 4}; }},
      {"a.scales is NULL, but a.num_scales is 1", [](Args& args) { args.a.num_scales = 1; }},
      {"a.scales is set", [](Args& args) { args.a.scales = memory.data(); }},
      {"out is NULL", [](Args& args) { args.out = nullptr; }},
  };
  on_processes(1, {}, [&](Member& member) {
    for (const auto& [words, spoil] : mistakes) {
      Args args = good;
      spoil(args);
      EXPECT_THAT(log_of([&] { EXPECT_EQ(try_init(args, member), UCC_ERR_INVALID_PARAM); }),
                  HasSubstr(words));
    }
  });
}

using Matmul = WithGpu;

ucc_coll_req_h init(const Args& args, const Member& member) {
  ucc_coll_req_h request = nullptr;
  launch::check(stretto_matmul_reduce_scatter_init(&args, &request, member.team()), "init");
  return request;
}

void check_problems(Member& member, const std::vector<Problem>& problems) {
  cudaStream_t stream = use_gpu(member);
  std::uint64_t seed = 0;
  for (const Problem& problem : problems) {
    SCOPED_TRACE(testing::Message() << problem.m << " x " << problem.n << " x " << problem.k);
    CheckedMatmul checked(problem, member.rank(), member.size(), stream);
    checked.load(++seed);
    ASSERT_EQ(member.complete(init(checked.args(), member)), UCC_OK);
    EXPECT_NO_THROW(checked.verify());
  }
}

void check_every_option(Member& member) {
  check_problems(member, {{512, 768, 1024},
                          {.m = 1001, .n = 520, .k = 208, .op = UCC_OP_AVG},
                          {.m = 2, .n = 264, .k = 16, .a_scaling = Scaling::tensor},
                          {0, 64, 64},
                          {64, 0, 64},
                          {.m = 77, .n = 8, .k = 512, .b_scaling = Scaling::tensor, .padding = 48},
                          {.m = 300, .n = 1032, .k = 256, .fast_accumulation = true, .k_step = 16},
                          {333, 136, 72, STRETTO_MATMUL_BFLOAT16, Scaling::none, Scaling::none},
                          {100, 256, 8192, STRETTO_MATMUL_BFLOAT16}});
}

TEST_F(Matmul, MatchesFloat64) {
  for (const unsigned ranks : {1, 4}) {
    on_processes(ranks, {}, check_every_option);
  }
}

TEST_F(Matmul, MatchesFloat64InManyRounds) {
  on_processes(3, {{{"TL_CUDA_MATMUL_WINDOW_SIZE", "256k"}}}, check_every_option);
}

TEST_F(Matmul, MatchesFloat64AtFullSize) {
  on_processes(8, {}, [](Member& member) {
    check_problems(member, {{8192, 7168, 2048}, {4099, 7176, 1040}, {9001, 8200, 2048}});
  });
}

// Nothing but the stream keeps the calls apart.
TEST_F(Matmul, GraphsReplayAmongOtherCalls) {
  on_processes(3, {{{"TL_CUDA_MATMUL_WINDOW_SIZE", "1M"}}}, [](Member& member) {
    cudaStream_t stream = use_gpu(member);
    const StreamEngine engine(member, stream);
    const Alltoall other(member, {600 * kib, Memory::ordinary});
    CheckedMatmul checked({700, 1024, 256}, member.rank(), member.size(), stream);
    const auto timeline = perf::matmul::allocate_on_gpu(sizeof(stretto_matmul_timeline_t));
    Args args = checked.args();
    args.timeline = static_cast<stretto_matmul_timeline_t*>(timeline.get());
    const auto replay = capture(stream, [&] {
      EXPECT_EQ(member.complete(init(args, member)), UCC_OK);
      ucc_coll_req_h request = other.init(other.args());
      engine.post(request);
      EXPECT_EQ(member.wait(request), UCC_OK);
      EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
      EXPECT_EQ(member.complete(init(args, member)), UCC_OK);
    });
    for (unsigned round = 0; round < 4; ++round) {
      checked.load(round);
      other.fill(round, stream);
      must(cudaGraphLaunch(replay.get(), stream));
      EXPECT_NO_THROW(checked.verify());
      other.verify(round, stream);
    }
    stretto_matmul_timeline_t times{};
    must(cudaMemcpy(&times, timeline.get(), sizeof times, cudaMemcpyDefault));
    EXPECT_GT(times.rounds, 1);
    EXPECT_TRUE(times.begun < times.delivered && times.delivered < times.arrived &&
                times.computed <= times.arrived && times.arrived < times.summed);
  });
}

// A rank that ran ahead would overwrite the products that a slower one is summing.
TEST_F(Matmul, ShortAndLongProductsFollowEachOtherAtOnce) {
  on_processes(3, {}, [](Member& member) {
    cudaStream_t stream = use_gpu(member);
    std::deque<CheckedMatmul> products;
    for (const Problem& problem : {Problem{96, 256, 64}, Problem{96, 256, 64},
                                   Problem{4000, 4096, 64}, Problem{96, 256, 64}}) {
      products.emplace_back(problem, member.rank(), member.size(), stream);
    }
    const auto replay = capture(stream, [&] {
      for (const CheckedMatmul& product : products) {
        EXPECT_EQ(member.complete(init(product.args(), member)), UCC_OK);
      }
    });
    for (unsigned seed = 0; seed < 16;) {
      for (CheckedMatmul& product : products) {
        product.load(seed++);
      }
      must(cudaGraphLaunch(replay.get(), stream));
      for (CheckedMatmul& product : products) {
        EXPECT_NO_THROW(product.verify());
      }
    }
  });
}

// The check itself must be able to fail.
TEST_F(Matmul, VerificationRejectsAnAverageForASum) {
  on_processes(2, {}, [](Member& member) {
    CheckedMatmul checked({64, 64, 64}, member.rank(), member.size(), use_gpu(member));
    checked.load(0);
    Args args = checked.args();
    args.op = UCC_OP_AVG;
    ASSERT_EQ(member.complete(init(args, member)), UCC_OK);
    EXPECT_THROW(checked.verify(), std::runtime_error);
  });
}

TEST_F(Matmul, RanksThatDifferFail) {
  on_processes(2, {{outliving}}, [](Member& member) {
    CheckedMatmul checked({64U + member.rank(), 64, 64}, member.rank(), member.size(),
                          use_gpu(member));
    checked.load(0);
    EXPECT_EQ(member.complete(init(checked.args(), member)), UCC_ERR_INVALID_PARAM);
  });
}

TEST_F(Matmul, AnAbsentRankTimesOut) {
  on_processes(2, {{outliving, {"TL_CUDA_WAIT_TIMEOUT", "0.5"}}}, [](Member& member) {
    CheckedMatmul checked({64, 64, 64}, member.rank(), member.size(), use_gpu(member));
    ucc_coll_req_h request = init(checked.args(), member);
    if (member.rank() == 0) {
      EXPECT_THAT(log_of([&] { EXPECT_EQ(member.complete(request), UCC_ERR_TIMED_OUT); }),
                  HasSubstr("waiting for rank 1"));
    }
    oob_barrier(member.oob());
    if (member.rank() == 1) {
      EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
    }
  });
}

}  // namespace
}  // namespace stretto::test
