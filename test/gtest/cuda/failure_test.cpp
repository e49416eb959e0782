// In a program that handles failures, kernels whose peer never comes end with an error, and leave
// the GPU usable.
#include <fmt/format.h>
#include <stretto/faults.h>
#include <unistd.h>

#include <array>

#include "base/clock.h"
#include "cuda/rig.h"
#include "cuda/sm_filler.h"

namespace stretto::test {
namespace {

using CudaFailure = WithGpu;

// Runs `body` on three ranks, after a successful call. Each survivor must then be able to use its
// GPU.
void after_a_good_call(
    const MemberOptions& extra,
    const std::function<void(const Member&, const Alltoall&, LogFile&, cudaStream_t)>& body) {
  on_bare_processes(3, [&](const ucc_oob_coll_t& oob) {
    LogFile log;
    MemberOptions options = log.options();
    options.settings.insert(options.settings.end(), extra.settings.begin(), extra.settings.end());
    options.settings.push_back(outliving);
    const Member member(oob, options);
    cudaStream_t stream = use_gpu(member);
    const Alltoall call(member, {128 * kib});
    call.check(0, stream);
    log.new_text();
    oob_barrier(oob);
    body(member, call, log, stream);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    EXPECT_TRUE(SmFiller::runs_briefly(stream));
  });
}

void expect_cause(const Member& member, std::string_view words) {
  const char* cause = "";
  EXPECT_NE(stretto_team_status(member.team(), &cause), UCC_OK);
  EXPECT_NE(std::string_view(cause).find(words), std::string_view::npos) << cause;
}

const MemberOptions no_timeout{{{"TL_CUDA_WAIT_TIMEOUT", "inf"}}};
const std::pair<std::string, std::string> forced_copies{"TL_CUDA_TUNE", "alltoall:@copy_engine"};
const MemberOptions short_timeout{{{"TL_CUDA_WAIT_TIMEOUT", "2s"}}};

// Runs `body` with kernels, and then with copy engines.
void with_either_method(MemberOptions options, const auto& body) {
  after_a_good_call(options, body);
  options.settings.push_back(forced_copies);
  after_a_good_call(options, body);
}

TEST_F(CudaFailure, TheDeadlineNamesAStalledRankAndStopsItLater) {
  with_either_method(short_timeout, [](auto& member, auto& call, LogFile&, cudaStream_t) {
    if (member.rank() == 2) {
      oob_barrier(member.oob());
    }
    const ucc_status_t status = member.complete(call.init(call.args()));
    if (member.rank() != 2) {
      expect_cause(member, "waiting for rank 2");
      oob_barrier(member.oob());
    }
    EXPECT_NE(status, UCC_OK);
    EXPECT_NE(member.run(call.args()), UCC_OK);
  });
}

// There is no deadline, and the survivors wait only for their streams.
void outlive(void (*leave)(int), const Member& member, const Alltoall& call, cudaStream_t stream) {
  const StreamEngine engine(member, stream);
  ucc_coll_req_h request = call.init(call.args());
  if (member.rank() != 1) {
    engine.post(request);
  }
  oob_barrier(member.oob());
  if (member.rank() == 1) {
    leave(EXIT_SUCCESS);
  }
  const double start = now();
  must(cudaStreamSynchronize(stream));
  fmt::print("the stream ran on {:.2f} s after the rank began to leave\n", now() - start);
  EXPECT_NE(member.wait(request), UCC_OK);
  EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
  expect_cause(member, "rank 1");
}

TEST_F(CudaFailure, ADeadRankEndsItsPeersWaits) {
  with_either_method(no_timeout, [](auto& member, auto& call, LogFile&, cudaStream_t stream) {
    outlive(_exit, member, call, stream);
  });
}

TEST_F(CudaFailure, ARankThatExitsEndsItsPeersWaits) {
  with_either_method(no_timeout, [](auto& member, auto& call, LogFile&, cudaStream_t stream) {
    outlive(std::exit, member, call, stream);
  });
}

TEST_F(CudaFailure, AbortEndsAReplayedGraphOnEveryRank) {
  after_a_good_call(no_timeout, [](auto& member, auto& call, LogFile&, cudaStream_t stream) {
    const StreamEngine engine(member, stream);
    const auto graph = capture(stream, [&] {
      ucc_coll_req_h request = call.init(call.args());
      engine.post(request);
      launch::check(ucc_collective_finalize(request), "finalize");
    });
    if (member.rank() != 2) {
      must(cudaGraphLaunch(graph.get(), stream));
    }
    oob_barrier(member.oob());
    if (member.rank() == 2) {
      stretto_team_abort(member.team(), "on purpose");
    }
    must(cudaStreamSynchronize(stream));
    expect_cause(member, "rank 2");
    oob_barrier(member.oob());
  });
}

// Only rank 0 has a timeout. Rank 1 would wait for ever if nobody told it.
TEST_F(CudaFailure, OneRequestsTimeoutEndsEveryWait) {
  with_either_method(no_timeout, [](auto& member, auto& call, LogFile&, cudaStream_t) {
    ucc_coll_args_t args = call.args();
    if (member.rank() == 0) {
      args.flags |= UCC_COLL_ARGS_FLAG_TIMEOUT;
      args.timeout = 2;
    }
    if (member.rank() != 2) {
      EXPECT_NE(member.complete(call.init(args)), UCC_OK);
      expect_cause(member, "rank 2");
    }
    oob_barrier(member.oob());
  });
}

TEST_F(CudaFailure, CallsThatDifferFailOnEveryRank) {
  with_either_method({}, [](auto& member, auto& call, LogFile&, cudaStream_t) {
    ucc_coll_args_t args = call.args();
    if (member.rank() == 1) {
      args.src.info.count = args.dst.info.count = member.size();
    }
    EXPECT_NE(member.complete(call.init(args)), UCC_OK);
    expect_cause(member, "different calls");
    oob_barrier(member.oob());
  });
}

// Every rank takes itself for the root of a bcast on the host, and so only sends.
TEST_F(CudaFailure, AnEarlierCallThatDiffersFailsTheNextKernel) {
  for (const char* rule : {"alltoall:@one_shot", "alltoall:@linear"}) {
    after_a_good_call(
        {{{"TL_CUDA_TUNE", rule}}}, [](auto& member, auto& call, LogFile&, cudaStream_t) {
          ucc_coll_req_h request = call.init(call.args());
          std::array<int, 1> value{};
          ucc_coll_args_t bcast{.coll_type = UCC_COLL_TYPE_BCAST, .root = member.rank()};
          bcast.src.info = {value.data(), value.size(), UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
          EXPECT_EQ(member.run(bcast), UCC_OK);
          oob_barrier(member.oob());
          EXPECT_EQ(member.complete(request), UCC_ERR_INVALID_PARAM);
          expect_cause(member, "differ in an earlier call");
          oob_barrier(member.oob());
        });
  }
}

// No thread of the test enters the library while rank 0 waits.
TEST_F(CudaFailure, AStalledStreamIsLoggedOnce) {
  after_a_good_call({{{"STALL_WARNING", "0.3"}}}, [](auto& member, auto& call, LogFile& log,
                                                     cudaStream_t stream) {
    const StreamEngine engine(member, stream);
    ucc_coll_req_h request = call.init(call.args());
    if (member.rank() == 0) {
      engine.post(request);
      std::string new_text;
      for (const double end = now() + 30;
           new_text.find("has stalled") == std::string::npos && now() < end; usleep(10'000)) {
        new_text += log.new_text();
      }
      EXPECT_PRED_FORMAT2(testing::IsSubstring, "waiting for rank 1 (", new_text);
      usleep(700'000);
      EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "stalled", log.new_text());
    }
    oob_barrier(member.oob());
    if (member.rank() != 0) {
      engine.post(request);
    }
    EXPECT_EQ(member.wait(request), UCC_OK);
    EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
  });
}

TEST_F(CudaFailure, ACallsTimeoutOverridesTheSetting) {
  with_either_method(short_timeout, [](auto& member, auto& call, LogFile&, cudaStream_t) {
    ucc_coll_args_t args = call.args();
    args.flags |= UCC_COLL_ARGS_FLAG_TIMEOUT;
    args.timeout = 60;
    sleep(member.rank() == 2 ? 3 : 0);
    EXPECT_EQ(member.run(args), UCC_OK);
  });
}

TEST_F(CudaFailure, CountsThatDifferInOnePairFailOnEveryRank) {
  after_a_good_call({}, [](auto& member, auto& call, LogFile&, cudaStream_t) {
    std::array<std::uint32_t, 3> sent{100, 100, 100};
    std::array<std::uint32_t, 3> expected{100, 100, member.rank() == 0 ? 99U : 100U};
    std::array<std::uint32_t, 3> places{0, 100, 200};
    const auto side = [&](void* data, std::array<std::uint32_t, 3>& counts) {
      return ucc_coll_buffer_info_v_t{data, reinterpret_cast<ucc_count_t*>(counts.data()),
                                      reinterpret_cast<ucc_aint_t*>(places.data()), UCC_DT_UINT8,
                                      UCC_MEMORY_TYPE_CUDA};
    };
    ucc_coll_args_t args = call.args();
    args.coll_type = UCC_COLL_TYPE_ALLTOALLV;
    args.src.info_v = side(args.src.info.buffer, sent);
    args.dst.info_v = side(args.dst.info.buffer, expected);
    EXPECT_EQ(member.run(args), UCC_ERR_INVALID_PARAM);
    expect_cause(member, "different calls");
    oob_barrier(member.oob());
  });
}

}  // namespace
}  // namespace stretto::test
