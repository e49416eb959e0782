#include <array>

#include "cuda/rig.h"

namespace stretto::test {
namespace {

using CudaAlltoall = WithGpu;

// A window this small makes the larger blocks take many rounds.
MemberOptions small_window(bool hopper = true) {
  return {{{"TLS", "cuda,shm,self"},
           {"TL_SELF_TUNE", "cuda:0"},
           {"TL_CUDA_WINDOW_SIZE", "256k"},
           {"TL_CUDA_HOPPER", hopper ? "y" : "n"}}};
}

void check_every_shape(Member& member) {
  cudaStream_t stream = use_gpu(member);
  const Alltoall room_for_all(member, {4 * mib});  // So that peers map the heap at the first call.
  unsigned round = 0;
  for (const std::size_t bytes : {0UL, 1UL, 16UL, 1000UL, 64 * kib, 300 * kib + 7, mib}) {
    const bool odd_rank = member.rank() % 2 == 1;
    const Allocator mixed = odd_rank ? Allocator::ordinary : Allocator::library;
    for (const Shape shape : {Shape{bytes},
                              {bytes, Allocator::ordinary},
                              {bytes, mixed},
                              {.block_bytes = bytes, .in_place = true},
                              {.block_bytes = bytes, .in_place = odd_rank},
                              {.block_bytes = bytes, .shift = member.rank() + 1},
                              {bytes, Allocator::ordinary, true, 4}}) {
      Alltoall(member, shape).check(++round, stream);
    }
  }
}

TEST_F(CudaAlltoall, MovesEveryShape) {
  for (const unsigned ranks : {1, 2, 3, 8}) {
    on_processes(ranks, small_window(), check_every_shape);
  }
}

TEST_F(CudaAlltoall, MovesEveryShapeWithoutHopperInstructions) {
  on_processes(3, small_window(false), check_every_shape);
}

TEST_F(CudaAlltoall, RanksMayDifferInTheirSmBudgets) {
  on_bare_processes(3, [](const ucc_oob_coll_t& oob) {
    MemberOptions options = small_window();
    options.settings.emplace_back("TL_CUDA_SM_BUDGET", std::array{"1", "7", "inf"}[oob.oob_ep]);
    Member member(oob, options);
    check_every_shape(member);
  });
}

TEST_F(CudaAlltoall, MovesManagedMemory) {
  on_processes(2, {}, [](Member& member) {
    cudaStream_t stream = use_gpu(member);
    Alltoall(member, {100 * kib, Allocator::managed}).check(0, stream);
  });
}

// Nothing but the streams orders these calls, and rank 0 posts all of its own before rank 1 starts.
TEST_F(CudaAlltoall, TriggeredPostsFollowTheirStreamsWithoutThePeer) {
  on_processes(2, {}, [](Member& member) {
    const std::array streams{use_gpu(member), use_gpu(member)};
    const std::array<StreamEngine, 2> engines{{{member, streams[0]}, {member, streams[1]}}};
    const std::array<Alltoall, 3> calls{{{member, {4 * kib}},
                                         {member, {1000, Allocator::ordinary}},
                                         {member, {2000, Allocator::ordinary}}}};
    std::vector<ucc_coll_req_h> requests;
    for (unsigned call = 0; call < calls.size(); ++call) {
      calls[call].fill(call, streams[call % 2]);
      requests.push_back(calls[call].init(calls[call].args()));
    }
    if (member.rank() == 1) {
      meet(member);
    }
    for (unsigned call = 0; call < calls.size(); ++call) {
      engines[call % 2].post(requests[call]);
    }
    if (member.rank() == 0) {
      EXPECT_EQ(cudaStreamQuery(streams[0]), cudaErrorNotReady);
      meet(member);
    }
    for (unsigned call = 0; call < calls.size(); ++call) {
      calls[call].verify(call, streams[call % 2]);
      EXPECT_EQ(member.wait(requests[call]), UCC_OK);
      EXPECT_EQ(ucc_collective_finalize(requests[call]), UCC_OK);
    }
  });
}

// The capture holds the team's first GPU call, and so its set-up too.
TEST_F(CudaAlltoall, GraphsReplayAmongEagerCalls) {
  on_processes(3, small_window(), [](Member& member) {
    cudaStream_t stream = use_gpu(member);
    const StreamEngine engine(member, stream);
    const Alltoall direct(member, {50 * kib});
    const Alltoall staged(member, {200 * kib, Allocator::ordinary});
    must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (const Alltoall* call : {&direct, &staged}) {
      ucc_coll_req_h request = call->init(call->args());
      engine.post(request);
      EXPECT_EQ(member.wait(request), UCC_OK);
      EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
    }
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    must(cudaStreamEndCapture(stream, &graph));
    must(cudaGraphInstantiate(&replay, graph, 0));
    for (unsigned round = 0; round < 4; ++round) {
      direct.fill(round, stream);
      staged.fill(round, stream);
      must(cudaGraphLaunch(replay, stream));
      direct.verify(round, stream);
      staged.verify(round, stream);
      direct.check(100 + round, stream);
    }
  });
}

}  // namespace
}  // namespace stretto::test
