// The fault guarantees, through NCCL on a GPU.
#include <gmock/gmock.h>
#include <stretto/faults.h>
#include <unistd.h>

#include <array>

#include "api/handles.h"
#include "nccl/rig.h"

namespace stretto::test {
namespace {

using NcclMismatch = WithNccl;
using NcclFailure = WithNccl;
using Step = std::function<void(const VectorRank&)>;

// Sums of these many elements carry their signature in the vector, and beside it.
constexpr std::array<std::size_t, 2> packed_and_not{100, 100'000};

// Three ranks that handle failures run `body`, and must then all know that their calls differed.
void expect_mismatch(const Step& body) {
  on_nodes(3, {{outliving}}, [&](Member& member) {
    const VectorRank self(member);
    self.warm_up();
    body(self);
    must(cudaStreamSynchronize(self.stream));
    progress_until(
        member, [&] { return stretto_team_status(member.team(), nullptr) != UCC_OK; }, 10);
    EXPECT_EQ(stretto_team_status(member.team(), nullptr), UCC_ERR_INVALID_PARAM);
    oob_barrier_with_progress(member);
  });
}

void expect_refused_result(const VectorRank& self, const ucc_coll_args_t& args) {
  EXPECT_EQ(self.finish(self.post(args)), UCC_ERR_INVALID_PARAM);
}

// A replay that has ended must have failed the team already.
void replay_in_vain(const VectorRank& self, const std::shared_ptr<CUgraphExec_st>& graph) {
  must(cudaGraphLaunch(graph.get(), self.stream));
  must(cudaStreamSynchronize(self.stream));
  EXPECT_EQ(stretto_team_status(self.member.team(), nullptr), UCC_ERR_INVALID_PARAM);
}

TEST_F(NcclMismatch, InReduction) {
  for (const std::size_t count : packed_and_not) {
    expect_mismatch([count](const VectorRank& self) {
      const ucc_reduction_op_t op = self.member.rank() == 1 ? UCC_OP_MAX : UCC_OP_SUM;
      expect_refused_result(self, self.allreduce(count, UCC_DT_INT32, op));
    });
  }
}

TEST_F(NcclMismatch, InSize) {
  for (const std::size_t other : {99, 1'000'000}) {
    expect_mismatch([other](const VectorRank& self) {
      expect_refused_result(self, self.allreduce(self.member.rank() == 1 ? other : 100));
    });
  }
}

TEST_F(NcclMismatch, InSizeInAGraph) {
  expect_mismatch([](const VectorRank& self) {
    replay_in_vain(self, self.captured(self.allreduce(self.member.rank() == 1 ? 100'000 : 100)));
  });
}

TEST_F(NcclMismatch, InTheCountsOfOnePair) {
  expect_mismatch([](const VectorRank& self) {
    std::array<std::uint32_t, 3> counts{4, 4, 4};
    std::array<std::uint32_t, 3> offsets{0, 8, 16};
    counts[0] = self.member.rank() == 1 ? 0 : 4;
    ucc_coll_args_t args = self.allreduce(0);
    args.coll_type = UCC_COLL_TYPE_ALLTOALLV;
    args.dst.info_v = {args.dst.info.buffer, reinterpret_cast<ucc_count_t*>(counts.data()),
                       reinterpret_cast<ucc_aint_t*>(offsets.data()), UCC_DT_INT32,
                       UCC_MEMORY_TYPE_CUDA};
    expect_refused_result(self, args);
  });
}

TEST_F(NcclMismatch, InAnEarlierCallThatOneRankLeftEmpty) {
  for (const std::size_t count : packed_and_not) {
    expect_mismatch([count](const VectorRank& self) {
      if (self.member.rank() == 1) {
        EXPECT_EQ(self.finish(self.post(self.allreduce(0))), UCC_OK);
      }
      expect_refused_result(self, self.allreduce(count));
    });
  }
}

TEST_F(NcclMismatch, InTheGraphThatIsReplayed) {
  for (const std::size_t count : packed_and_not) {
    expect_mismatch([count](const VectorRank& self) {
      const std::array graphs{self.captured(self.allreduce(count)),
                              self.captured(self.allreduce(count))};
      replay_in_vain(self, graphs[self.member.rank() % 2]);
    });
  }
}

TEST_F(NcclMismatch, InTheLengthOfAMessage) {
  expect_mismatch([](const VectorRank& self) {
    const unsigned rank = self.member.rank();
    ucc_coll_args_t args = self.allreduce(rank == 0 ? 50 : 100);
    args.mask |= UCC_COLL_ARGS_FIELD_ACTIVE_SET;
    args.coll_type = UCC_COLL_TYPE_BCAST;
    args.active_set = {.start = 0, .stride = 1, .size = 2};
    if (rank == 0) {
      self.finish(self.post(args));  // A rank that only sends may succeed.
    } else if (rank == 1) {
      expect_refused_result(self, args);
    }
  });
}

TEST_F(NcclMismatch, InSizesThatGoToDifferentTransports) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    place_on(0, oob.oob_ep);
    const Member member(oob, {{outliving, {"TL_NCCL_TUNE", "allreduce:0-64k:inf"}}});
    const VectorRank self(member);
    self.warm_up();
    EXPECT_EQ(self.finish(self.post(self.allreduce(100'000))), UCC_OK);
    expect_refused_result(self, self.allreduce(member.rank() == 1 ? 100'000 : 100));
    oob_barrier_with_progress(member);
  });
}

// Rank 1 of three does `instead` of a call, behind which rank 0 marks its stream.
void expect_end(const MemberOptions& options, Post how, std::string_view words,
                const Step& instead) {
  expect_rank_0_to_be_ended(3, words, [&](const ucc_oob_coll_t& oob, std::atomic<bool>& has_run) {
    place_on(oob.oob_ep, oob.oob_ep);
    const Member member(oob, options);
    const VectorRank self(member);
    self.warm_up();
    const auto graph = how == Post::replayed ? self.captured(self.allreduce(100)) : nullptr;
    oob_barrier(oob);
    if (oob.oob_ep == 1) {
      instead(self);
    } else if (graph) {
      must(cudaGraphLaunch(graph.get(), self.stream));
    } else {
      self.post(self.allreduce(100));
    }
    const auto mark = [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; };
    must(cudaLaunchHostFunc(self.stream, mark, &has_run));
    must(cudaStreamSynchronize(self.stream));
  });
}

// Rank 0 has posted by the end of the pause, so that its post does not just return the error.
void die(const VectorRank& /*self*/) {
  usleep(300'000);
  _exit(EXIT_SUCCESS);
}

TEST_F(NcclFailure, ADeadRankIsNamedAndTheProcessEnds) {
  expect_end({}, Post::on_stream, "rank 1 (", die);
  expect_end({}, Post::replayed, "rank 1 (", die);
}

TEST_F(NcclFailure, AStalledRankIsNamed) {
  expect_end({{{"TL_NCCL_WAIT_TIMEOUT", "3s"}}}, Post::replayed, "timed out waiting for rank 1 (",
             [](const VectorRank&) { stay_until_rank_0_ends(); });
}

TEST_F(NcclFailure, ARankThatHasLeftIsNamed) {
  expect_end({}, Post::replayed, "rank 1 (", [](const VectorRank&) { std::exit(EXIT_SUCCESS); });
}

TEST_F(NcclFailure, NothingRunsBehindCallsThatDiffer) {
  expect_end({}, Post::on_stream, "differ", [](const VectorRank& self) {
    self.post(self.allreduce(100, UCC_DT_INT32, UCC_OP_MAX));
  });
}

// Inside a node, the kernel that gives up on rank 0 would hand rank 1 wrong data. Rank 1 makes no
// progress, so only its background threads can have learned of the failure.
TEST_F(NcclFailure, PeersKnowOfAFailureBeforeAKernelGivesUp) {
  on_nodes(2, {{outliving}}, [](Member& member) {
    const VectorRank self(member);
    self.warm_up();
    if (member.rank() == 0) {
      ucc_coll_req_h request = self.post(self.allreduce(100));
      stretto_team_abort(member.team(), "a test");
      EXPECT_EQ(self.finish(request), UCC_ERR_NO_MESSAGE);
    }
    member.oob_barrier();
    EXPECT_NE(member.team()->team()->failure(), nullptr);
    member.oob_barrier();
  });
}

// Rank 0 never replays, and keeps its connections, so only its message can end rank 1's wait.
TEST_F(NcclFailure, ARankThatDestroysATeamStillHearsOfAFailure) {
  on_nodes(2, {{outliving}}, [](Member& member) {
    const VectorRank self(member);
    ucc_team_h team = member.make_team({.mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_OOB,
                                        .ep = member.rank(),
                                        .oob = member.oob()});
    auto engine = launch::create_engine(team, self.stream);
    const auto reduce = [&] {
      ucc_coll_req_h request = launch::init_request(self.allreduce(100), team);
      launch::check(launch::post_on_stream(engine.get(), request), "a triggered post");
      launch::check(self.finish(request), "allreduce");
    };
    reduce();
    const auto graph = capture(self.stream, reduce);
    engine.reset();
    member.oob_barrier();
    if (member.rank() == 0) {
      usleep(300'000);
      stretto_team_abort(team, "a test");
      member.oob_barrier();
    } else {
      must(cudaGraphLaunch(graph.get(), self.stream));
    }
    EXPECT_EQ(ucc_team_destroy(team), UCC_OK);
    if (member.rank() == 1) {
      EXPECT_EQ(cudaStreamQuery(self.stream), cudaSuccess);
      member.oob_barrier();
    }
  });
}

TEST_F(NcclFailure, SurvivorsGoOnInANewTeam) {
  const Exits exits =
      on_processes_that_may_die(3, deadline_seconds(120), [](const ucc_oob_coll_t& oob) {
        place_on(oob.oob_ep, oob.oob_ep);
        const Member member(oob, {{outliving}});
        const VectorRank self(member);
        self.warm_up();
        const auto graph = self.captured(self.allreduce(100));  // It outlives the failure.
        if (member.rank() == 2) {
          die(self);
        }
        ucc_coll_req_h request = self.post(self.allreduce(1'000'000));
        must(cudaStreamSynchronize(self.stream));
        EXPECT_EQ(member.wait(request), UCC_ERR_IO_ERROR);
        EXPECT_THAT(stretto_request_error(request), testing::HasSubstr("rank 2 ("));
        ucc_collective_finalize(request);

        constexpr std::array<unsigned, 2> survivors{0, 1};
        ucc_team_h team = member.make_team(
            {.mask = UCC_TEAM_PARAM_FIELD_EP_MAP, .ep_map = launch::map_of(survivors)});
        request = launch::init_request(self.allreduce(100), team);
        launch::check(ucc_collective_post(request), "post");
        EXPECT_EQ(member.wait(request), UCC_OK);
        EXPECT_EQ(launch::choice_of(request).transport, "nccl");
        ucc_collective_finalize(request);
        ucc_team_destroy(team);
      });
  EXPECT_EQ(exits.passed, 2);
}

TEST_F(NcclFailure, PlainPostsDoNotWaitForSetUp) {
  on_nodes(2, {}, [](Member& member) {
    GpuTrialRunner runner(member, use_gpu(member), Memory::ordinary, mib);
    for (const Op op : {Op::allreduce, Op::alltoall}) {
      if (member.rank() == 1) {
        oob_barrier(member.oob());
      }
      const auto call = runner.init({.op = op, .size = 2, .count = 9}, member.rank());
      call->start(Post::plain);
      if (member.rank() == 0) {
        EXPECT_EQ(call->status(), UCC_INPROGRESS);
        oob_barrier(member.oob());
      }
      call->finish(Post::plain);
      EXPECT_EQ(call->choice(), "nccl/native");
    }
  });
}

}  // namespace
}  // namespace stretto::test
