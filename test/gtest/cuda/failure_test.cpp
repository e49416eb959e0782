// Kernels that wait in vain end with an error, and leave the GPU usable.
#include <unistd.h>

#include "cuda/rig.h"

namespace stretto::test {
namespace {

using CudaFailure = WithGpu;

// Runs `body` on three ranks, after a call that went well.
void after_a_good_call(
    const MemberOptions& extra,
    const std::function<void(const Member&, const Alltoall&, LogFile&, cudaStream_t)>& body) {
  on_bare_processes(3, [&](const ucc_oob_coll_t& oob) {
    LogFile log;
    MemberOptions options = log.options();
    options.settings.insert(options.settings.end(), extra.settings.begin(), extra.settings.end());
    const Member member(oob, options);
    cudaStream_t stream = use_gpu(member);
    const Alltoall call(member, {kib});
    call.check(0, stream);
    log.news();
    body(member, call, log, stream);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  });
}

const MemberOptions impatient{{{"TL_CUDA_WAIT_TIMEOUT", "2s"}}};

TEST_F(CudaFailure, AKernelsDeadlineNamesTheAbsentRankAndStopsItLater) {
  after_a_good_call(impatient, [](auto& member, auto& call, LogFile& log, cudaStream_t stream) {
    if (member.rank() == 2) {
      meet(member);
    }
    call.fill(1, stream);
    must(cudaStreamSynchronize(stream));
    EXPECT_EQ(member.complete(call.init(call.args())), UCC_ERR_TIMED_OUT);
    log.expect("timed out waiting for rank 2");
    if (member.rank() != 2) {
      meet(member);
    }
    EXPECT_NE(member.run(call.args()), UCC_OK);
  });
}

TEST_F(CudaFailure, ARankThatHasLeftEndsItsPeersKernels) {
  after_a_good_call(impatient, [](auto& member, auto& call, LogFile& log, cudaStream_t) {
    meet(member);
    if (member.rank() == 1) {
      _exit(EXIT_SUCCESS);
    }
    EXPECT_NE(member.complete(call.init(call.args())), UCC_OK);
    log.expect("rank 1");
  });
}

// Only rank 0 has a timeout. The kernel of rank 1 would wait for ever if nobody told it.
TEST_F(CudaFailure, OneRequestsTimeoutAbortsEveryKernel) {
  after_a_good_call({{{"TL_CUDA_WAIT_TIMEOUT", "inf"}}},
                    [](auto& member, auto& call, LogFile& log, cudaStream_t) {
                      ucc_coll_args_t args = call.args();
                      if (member.rank() == 0) {
                        args.flags |= UCC_COLL_ARGS_FLAG_TIMEOUT;
                        args.timeout = 2;
                      }
                      if (member.rank() != 2) {
                        EXPECT_NE(member.complete(call.init(args)), UCC_OK);
                        log.expect("rank 2");
                      }
                      meet(member);
                    });
}

TEST_F(CudaFailure, CallsThatDifferFailOnEveryRank) {
  after_a_good_call({}, [](auto& member, auto& call, LogFile& log, cudaStream_t) {
    ucc_coll_args_t args = call.args();
    if (member.rank() == 1) {
      args.src.info.count = args.dst.info.count = member.size();
    }
    EXPECT_EQ(member.complete(call.init(args)), UCC_ERR_INVALID_PARAM);
    log.expect("different calls");
  });
}

}  // namespace
}  // namespace stretto::test
