#include <gmock/gmock.h>
#include <stretto/faults.h>

#include <array>
#include <set>

#include "algorithms/harness/run_case.h"
#include "components/tl/cuda/collectives/params.h"
#include "cuda/sm_filler.h"
#include "cuda/trial_runner.h"

namespace stretto::test {
namespace {

using CudaCollectives = WithGpu;
using Choices = std::set<std::string>;

constexpr std::size_t runner_bytes = 12 * mib;

// A window this small makes the longer calls take many rounds.
MemberOptions with_small_window(
    std::initializer_list<std::pair<std::string, std::string>> more = {}) {
  MemberOptions options{
      {{"TLS", "cuda,shm,self"}, {"TL_SELF_TUNE", "cuda:0"}, {"TL_CUDA_WINDOW_SIZE", "256k"}}};
  options.settings.insert(options.settings.end(), more);
  return options;
}

Case gpu_case(Op op, const Member& member, std::uint64_t seed, std::size_t count) {
  Case test = random_case(op, member.size(), seed);
  test.count = count;
  test.datatype = test.datatype == UCC_DT_INT128 ? UCC_DT_INT64 : test.datatype;
  return test;
}

bool moves_data(const Case& test) {
  std::size_t total = 0;
  for (Rank rank = 0; rank < test.size; ++rank) {
    total += test.count_between(rank, rank);
  }
  return total != 0 && test.op != Op::barrier && test.op != Op::fanin && test.op != Op::fanout;
}

// Checks each collective with each count. The seed chooses types, reductions, roots, alignments and
// whether the call is in place.
Choices check_every_collective(const Member& member, Memory memory, std::uint64_t seed,
                               std::initializer_list<std::size_t> counts = {0, 3, 1500, 70'001},
                               unsigned postings = 3) {
  GpuTrialRunner runner(member, use_gpu(member), memory, runner_bytes);
  Choices choices;
  for (const std::size_t count : counts) {
    for (const Op op : all_collectives) {
      ++seed;
      const auto posting = static_cast<Post>(hash_of(seed) % postings);
      const Case test = gpu_case(op, member, seed, count);
      const std::string choice = runner.check(test, posting);
      if (moves_data(test)) {
        choices.insert(choice);
      }
    }
  }
  return choices;
}

const Choices all_kernels{"cuda/one_shot", "cuda/linear", "cuda/two_shot"};

class CudaRanks : public WithGpu, public testing::WithParamInterface<unsigned> {};

TEST_P(CudaRanks, EveryCollectiveMatchesTheHost) {
  on_processes(GetParam(), with_small_window(), [](Member& member) {
    constexpr std::array kinds{Memory::library, Memory::ordinary, Memory::segments};
    std::uint64_t seed = 0;
    for (const Memory memory : {kinds[0], kinds[1], kinds[2], kinds[member.rank() % 3]}) {
      EXPECT_EQ(check_every_collective(member, memory, seed += 1000), all_kernels);
    }
  });
}

INSTANTIATE_TEST_SUITE_P(, CudaRanks, testing::Values(1, 2, 3, 8),
                         testing::PrintToStringParamName());

TEST_F(CudaCollectives, EveryReductionOfEveryType) {
  on_processes(3, {}, [](Member& member) {
    GpuTrialRunner runner(member, use_gpu(member), Memory::ordinary, runner_bytes);
    std::uint64_t seed = 0;
    for (const ucc_datatype_t type :
         {UCC_DT_INT8, UCC_DT_INT16, UCC_DT_INT32, UCC_DT_INT64, UCC_DT_UINT8, UCC_DT_UINT16,
          UCC_DT_UINT32, UCC_DT_UINT64, UCC_DT_FLOAT16, UCC_DT_BFLOAT16, UCC_DT_FLOAT32,
          UCC_DT_FLOAT64}) {
      for (unsigned op = 0; op < UCC_OP_LAST; ++op) {
        const bool is_arithmetic = op <= UCC_OP_MIN || op == UCC_OP_AVG;
        if (is_arithmetic || (op <= UCC_OP_BXOR && type < UCC_DT_FLOAT16)) {
          const Case test{.size = 3,
                          .count = ++seed % 2 == 0 ? 333U : 70'001U,
                          .datatype = type,
                          .reduction = static_cast<ucc_reduction_op_t>(op),
                          .seed = seed};
          EXPECT_TRUE(runner.check(test, Post::on_stream).starts_with("cuda/"));
        }
      }
    }
  });
}

TEST_F(CudaCollectives, BulkKernelsRunShortCallsWithoutHopperFeatures) {
  const MemberOptions options =
      with_small_window({{"TL_CUDA_HOPPER", "n"},
                         {"TL_CUDA_TUNE",
                          "allreduce,reduce,bcast:@two_shot#allgather,allgatherv,alltoall,gather,"
                          "scatter,reduce_scatter,reduce_scatterv:@linear"}});
  on_processes(3, options, [](Member& member) {
    const Memory memory = member.rank() == 1 ? Memory::ordinary : Memory::library;
    EXPECT_EQ(check_every_collective(member, memory, 1, {1, 2, 70, 70'001}),
              (Choices{"cuda/linear", "cuda/two_shot"}));
  });
}

TEST_F(CudaCollectives, AllreduceTakesTwoShotsOfPacketsUpToTheirLimit) {
  on_bare_processes(5, [](const ucc_oob_coll_t& oob) {
    const Member member(oob, {{{"TL_CUDA_SM_BUDGET", oob.oob_ep == 1 ? "3" : "16"}}});
    GpuTrialRunner runner(member, use_gpu(member), Memory::ordinary, runner_bytes);
    constexpr std::size_t most = gpu::longest_two_shot_vector(5) / sizeof(float);
    for (const std::size_t count : {std::size_t{6145}, std::size_t{20'001}, most, most + 1}) {
      for (const InPlace in_place : {InPlace::none, InPlace::all}) {
        EXPECT_EQ(runner.check({.size = 5, .count = count, .in_place = in_place, .seed = count},
                               Post::on_stream),
                  "cuda/two_shot");
      }
    }
  });
}

TEST_F(CudaCollectives, RanksMayDifferInTheirSmBudgets) {
  on_bare_processes(3, [](const ucc_oob_coll_t& oob) {
    const Member member(oob, {{{"TL_CUDA_SM_BUDGET", std::array{"1", "7", "24"}[oob.oob_ep]}}});
    EXPECT_EQ(check_every_collective(member, Memory::library, 2, {1500, 70'001}), all_kernels);
  });
}

TEST_F(CudaCollectives, ManagedMemoryWorks) {
  on_processes(2, {}, [](Member& member) {
    EXPECT_EQ(check_every_collective(member, Memory::managed, 3, {5, 70'001}), all_kernels);
  });
}

const std::pair<std::string, std::string> copy_engine{
    "TL_CUDA_TUNE",
    "allgather,allgatherv,alltoall,alltoallv,bcast,gather,gatherv,scatter,scatterv:@copy_engine"};

// The reductions in between are kernels, and use the same windows.
TEST_F(CudaCollectives, CopyEnginesMoveEveryShape) {
  for (const unsigned ranks : {1, 3}) {
    on_processes(ranks, with_small_window({copy_engine}), [](Member& member) {
      EXPECT_TRUE(check_every_collective(member, Memory::ordinary, 5, {0, 3, 1500, 70'001}, 2)
                      .contains("cuda/copy_engine"));
    });
  }
}

// Within one GPU the driver's copies do use SMs, so only the waiting can be shown here.
TEST_F(CudaCollectives, CopyEnginesWaitOnNoSmAndRefuseCapture) {
  on_processes(2, {{copy_engine}}, [](Member& member) {
    cudaStream_t stream = use_gpu(member);
    const Alltoall call(member, {4 * mib, Memory::ordinary});
    call.check(0, stream);
    call.fill(1, stream);
    ASSERT_TRUE(SmFiller::runs_briefly(stream));  // Loading it later would wait for the call.
    ucc_coll_req_h request = call.init(call.args());
    oob_barrier(member.oob());
    if (member.rank() == 0) {
      launch::check(ucc_collective_post(request), "post");
      const SmFiller filler(stream);
      EXPECT_TRUE(filler.holds_every_sm());
      oob_barrier(member.oob());
    } else {
      oob_barrier(member.oob());
      launch::check(ucc_collective_post(request), "post");
    }
    EXPECT_EQ(member.wait(request), UCC_OK);
    EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
    call.verify(1, stream);

    const StreamEngine engine(member, stream);
    ucc_ev_t trigger{.req = call.init(call.args())};
    capture(stream, [&] {
      EXPECT_EQ(ucc_collective_triggered_post(engine.handle(), &trigger), UCC_ERR_NOT_SUPPORTED);
    });
    EXPECT_EQ(member.complete(trigger.req), UCC_OK);
  });
}

TEST_F(CudaCollectives, OneRanksReplayMeetsAnothersPost) {
  on_processes(2, {}, [](Member& member) {
    cudaStream_t stream = use_gpu(member);
    const StreamEngine engine(member, stream);
    const Alltoall call(member, {kib, Memory::ordinary});
    call.fill(0, stream);
    ucc_coll_req_h request = call.init(call.args());
    if (member.rank() == 0) {
      const auto unused = capture(stream, [&] { engine.post(request); });
      const auto graph = capture(stream, [&] { engine.post(request); });
      must(cudaGraphLaunch(graph.get(), stream));
    } else {
      engine.post(request);
    }
    call.verify(0, stream);
    EXPECT_EQ(member.wait(request), UCC_OK);
    EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
    call.check(1, stream);
    run_case(member, {.op = Op::allreduce, .size = 2, .count = 9});
    run_case(member, {.op = Op::alltoallv, .size = 2, .count = 9});
  });
}

// A replay could not tell rank 1 where the others' buffers are.
TEST_F(CudaCollectives, AnIdleRankMustNameItsMemoryOnceAPeerHasCaptured) {
  on_processes(2, {}, [](Member& member) {
    cudaStream_t stream = use_gpu(member);
    const StreamEngine engine(member, stream);
    std::array<std::uint32_t, 2> counts{};
    const auto init = [&](ucc_memory_type_t memory) {
      ucc_coll_args_t args{.coll_type = UCC_COLL_TYPE_ALLTOALLV};
      args.src.info_v =
          args.dst.info_v = {nullptr, reinterpret_cast<ucc_count_t*>(counts.data()),
                             reinterpret_cast<ucc_aint_t*>(counts.data()), UCC_DT_INT32, memory};
      return launch::init_request(args, member.team());
    };
    ucc_coll_req_h named = init(UCC_MEMORY_TYPE_CUDA);
    if (member.rank() == 0) {
      capture(stream, [&] { engine.post(named); });
    }
    ucc_coll_req_h unnamed = init(UCC_MEMORY_TYPE_UNKNOWN);
    oob_barrier(member.oob());
    if (member.rank() == 1) {
      EXPECT_EQ(ucc_collective_post(unnamed), UCC_OK);
      EXPECT_EQ(member.wait(unnamed), UCC_ERR_INVALID_PARAM);
      EXPECT_THAT(stretto_request_error(unnamed), testing::HasSubstr("must name its mem_type"));
    }
    oob_barrier(member.oob());
    EXPECT_EQ(ucc_collective_finalize(named), UCC_OK);
    EXPECT_EQ(ucc_collective_finalize(unnamed), UCC_OK);
  });
}

// Short enough for compute-sanitizer.
TEST_F(CudaCollectives, EveryKernelRunsOnce) {
  on_processes(2, with_small_window(), [](Member& member) {
    const Memory memory = member.rank() == 0 ? Memory::library : Memory::segments;
    EXPECT_EQ(check_every_collective(member, memory, 4, {77, 70'001}), all_kernels);
  });
}

// Nothing but the streams orders these calls, and rank 0 posts all of its own before rank 1 starts.
TEST_F(CudaCollectives, TriggeredPostsFollowTheirStreamsWithoutThePeer) {
  on_processes(2, {}, [](Member& member) {
    const std::array streams{use_gpu(member), use_gpu(member)};
    const std::array<StreamEngine, 2> engines{{{member, streams[0]}, {member, streams[1]}}};
    const std::array<Alltoall, 3> calls{{{member, {4 * kib}},
                                         {member, {1000, Memory::ordinary}},
                                         {member, {2000, Memory::ordinary}}}};
    std::vector<ucc_coll_req_h> requests;
    for (unsigned call = 0; call < calls.size(); ++call) {
      calls[call].fill(call, streams[call % 2]);
      requests.push_back(calls[call].init(calls[call].args()));
    }
    if (member.rank() == 1) {
      oob_barrier(member.oob());
    }
    for (unsigned call = 0; call < calls.size(); ++call) {
      engines[call % 2].post(requests[call]);
    }
    if (member.rank() == 0) {
      EXPECT_EQ(cudaStreamQuery(streams[0]), cudaErrorNotReady);
      oob_barrier(member.oob());
    }
    for (unsigned call = 0; call < calls.size(); ++call) {
      calls[call].verify(call, streams[call % 2]);
      EXPECT_EQ(member.wait(requests[call]), UCC_OK);
      EXPECT_EQ(ucc_collective_finalize(requests[call]), UCC_OK);
    }
  });
}

}  // namespace
}  // namespace stretto::test
