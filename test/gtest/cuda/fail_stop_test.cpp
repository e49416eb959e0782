// By default nothing runs behind a call that has failed on a stream, and the process ends.
#include <stretto/faults.h>
#include <unistd.h>

#include "cuda/rig.h"

namespace stretto::test {
namespace {

using CudaFailStop = WithGpu;

// One of two ranks that have made one successful call.
struct Pair {
  Pair(const ucc_oob_coll_t& oob, const MemberOptions& options) : member(oob, options) {
    call.check(0, stream);
  }

  std::shared_ptr<CUgraphExec_st> capture_call() const {
    return capture(stream, [this] {
      ucc_coll_req_h request = call.init(call.args());
      engine.post(request);
      launch::check(ucc_collective_finalize(request), "finalize");
    });
  }

  void mark_behind(std::atomic<bool>& has_run) const {
    const auto mark = [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; };
    must(cudaLaunchHostFunc(stream, mark, &has_run));
  }

  const Member member;
  cudaStream_t stream = use_gpu(member);
  const Alltoall call{member, {128 * kib}};
  const StreamEngine engine{member, stream};
};

enum class Post : std::uint8_t { eager, replayed };

// Rank 0 posts, marks the stream and does `then`, while rank 1 does `instead`.
void expect_end(const MemberOptions& options, Post how, std::string_view words,
                const std::function<void(const Pair&)>& instead,
                const std::function<void(const Pair&)>& then) {
  expect_rank_0_to_be_ended(2, words, [&](const ucc_oob_coll_t& oob, std::atomic<bool>& has_run) {
    const Pair pair(oob, options);
    const auto graph = how == Post::replayed ? pair.capture_call() : nullptr;
    oob_barrier(oob);
    if (oob.oob_ep == 0) {
      graph ? must(cudaGraphLaunch(graph.get(), pair.stream))
            : pair.engine.post(pair.call.init(pair.call.args()));
      pair.mark_behind(has_run);
    }
    oob_barrier(oob);
    oob.oob_ep == 0 ? then(pair) : instead(pair);
  });
}

void die(const Pair& /*pair*/) { _exit(EXIT_SUCCESS); }
void leave(const Pair& /*pair*/) { std::exit(EXIT_SUCCESS); }
void stall(const Pair& /*pair*/) { stay_until_rank_0_ends(); }
void synchronize(const Pair& pair) { must(cudaStreamSynchronize(pair.stream)); }

const MemberOptions two_second_wait{{{"TL_CUDA_WAIT_TIMEOUT", "2s"}}};

TEST_F(CudaFailStop, ADeadRankIsNamed) {
  expect_end({}, Post::eager, "rank 1 (", die, synchronize);
  expect_end({}, Post::replayed, "rank 1 (", die, synchronize);
  expect_end({{{"TL_CUDA_TUNE", "alltoall:@copy_engine"}}}, Post::eager, "rank 1 (", die,
             synchronize);
}

TEST_F(CudaFailStop, AStalledRankIsNamed) {
  expect_end(two_second_wait, Post::replayed, "timed out waiting for rank 1 (", stall, synchronize);
}

// cudaFree keeps the library's other threads out of the driver.
TEST_F(CudaFailStop, ADeadRankIsNamedWhileTheProgramFreesMemory) {
  expect_end({}, Post::replayed, "rank 1 (", die,
             [](const Pair& pair) { allocate(pair.member, Memory::ordinary, 64 * mib); });
}

TEST_F(CudaFailStop, AnExitDoesNotHideACallThatAPeerSkipped) {
  expect_end({}, Post::eager, "rank 1 (", leave, leave);
  expect_end({}, Post::replayed, "rank 1 (", leave, leave);
}

TEST_F(CudaFailStop, DestroyingTheTeamDoesNotHideACallThatAPeerSkipped) {
  expect_end({}, Post::replayed, "rank 1 (", leave, [](const Pair& pair) {
    ucc_team_destroy(pair.member.team());
    _exit(EXIT_SUCCESS);
  });
}

TEST_F(CudaFailStop, APostOnAFailedTeamReturnsTheError) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    const Pair pair(oob, {});
    ucc_coll_req_h request = pair.call.init(pair.call.args());
    oob_barrier(oob);
    stretto_team_abort(pair.member.team(), "on purpose");
    ucc_ev_t trigger{.ev_type = UCC_EVENT_COMPUTE_COMPLETE, .req = request};
    EXPECT_EQ(ucc_collective_triggered_post(pair.engine.handle(), &trigger), UCC_ERR_NO_MESSAGE);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "on purpose", stretto_last_error());
    EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
  });
}

}  // namespace
}  // namespace stretto::test
