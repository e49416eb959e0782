// What is particular to expert parallelism on a GPU. Its results are checked in test/gtest/ep.
#include <cuda_runtime.h>
#include <stretto/ep.h>
#include <stretto/faults.h>

#include <algorithm>

#include "cuda/rig.h"

namespace stretto::test {
namespace {

using CudaExperts = WithGpu;

// A plan and a dispatch of one token on each rank, for expert 0.
class Exchange : NonMovable {
 public:
  explicit Exchange(const Member& member) : member_(member), stream_(use_gpu(member)) {
    must(cudaMalloc(&memory_, 3 * part_bytes));
    must(cudaMemsetAsync(memory_, 0, 3 * part_bytes, stream_));
    plan_args.stream = dispatch_args.stream = stream_;
    plan_args.routing = {memory_, UCC_DT_INT32, 1, 1, member.size()};
    dispatch_args.x = memory_ + part_bytes;
    dispatch_args.recv_x = memory_ + 2 * part_bytes;
  }
  ~Exchange() {
    for (ucc_coll_req_h request : {plan_, dispatch_}) {
      if (request != nullptr) {
        ucc_collective_finalize(request);
      }
    }
    if (handle_ != nullptr) {
      stretto_ep_handle_destroy(handle_);
    }
  }

  ucc_status_t init() {
    const ucc_status_t status = stretto_ep_plan_init(&plan_args, &handle_, &plan_, member_.team());
    return status != UCC_OK ? status
                            : stretto_ep_dispatch_init(&dispatch_args, &dispatch_, handle_);
  }

  cudaStream_t stream() const { return stream_; }
  ucc_status_t plan() const { return run(plan_); }
  ucc_status_t dispatch() const { return run(dispatch_); }

  // How many kernels of a captured plan and dispatch may start before their predecessor has ended.
  std::ptrdiff_t early_starts(bool x_is_written_between) const {
    must(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    EXPECT_EQ(plan(), UCC_OK);
    if (x_is_written_between) {
      must(cudaMemsetAsync(memory_ + part_bytes, 1, part_bytes, stream_));
    }
    EXPECT_EQ(dispatch(), UCC_OK);
    cudaGraph_t graph = nullptr;
    must(cudaStreamEndCapture(stream_, &graph));
    std::size_t count = 8;
    std::vector<cudaGraphNode_t> from(count);
    std::vector<cudaGraphNode_t> to(count);
    std::vector<cudaGraphEdgeData> edges(count);
#if CUDART_VERSION < 13000
    must(cudaGraphGetEdges_v2(graph, from.data(), to.data(), edges.data(), &count));
#else
    must(cudaGraphGetEdges(graph, from.data(), to.data(), edges.data(), &count));
#endif
    edges.resize(count);
    return std::count_if(edges.begin(), edges.end(), [](const cudaGraphEdgeData& edge) {
      return edge.type == cudaGraphDependencyTypeProgrammatic;
    });
  }

  cudaLaunchMemSyncDomain domain_of_plan() const {
    must(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    EXPECT_EQ(plan(), UCC_OK);
    cudaGraph_t graph = nullptr;
    must(cudaStreamEndCapture(stream_, &graph));
    cudaGraphNode_t node = nullptr;
    std::size_t count = 1;
    must(cudaGraphGetNodes(graph, &node, &count));
    cudaLaunchAttributeValue value{};
    must(cudaGraphKernelNodeGetAttribute(node, cudaLaunchAttributeMemSyncDomain, &value));
    return value.memSyncDomain;
  }

  stretto_ep_plan_args_t plan_args{
      .struct_size = sizeof plan_args, .mem_type = UCC_MEMORY_TYPE_CUDA, .max_tokens = 1};
  stretto_ep_dispatch_args_t dispatch_args{
      .struct_size = sizeof dispatch_args, .datatype = UCC_DT_UINT8, .hidden = 16};

 private:
  static constexpr std::size_t part_bytes = mib;

  ucc_status_t run(ucc_coll_req_h request) const {
    const ucc_status_t status = ucc_collective_post(request);
    return status != UCC_OK ? status : member_.wait(request);
  }

  const Member& member_;
  cudaStream_t stream_;
  std::byte* memory_ = nullptr;
  stretto_ep_handle_h handle_ = nullptr;
  ucc_coll_req_h plan_ = nullptr;
  ucc_coll_req_h dispatch_ = nullptr;
};

TEST_F(CudaExperts, ADispatchOverlapsItsPlanOnlyIfNothingLiesBetween) {
  on_processes(2, {}, [](Member& member) {
    Exchange exchange(member);
    exchange.plan_args.capacity = member.size();
    ASSERT_EQ(exchange.init(), UCC_OK);
    int device = 0;
    int generation = 0;
    must(cudaGetDevice(&device));
    must(cudaDeviceGetAttribute(&generation, cudaDevAttrComputeCapabilityMajor, device));
    EXPECT_EQ(exchange.early_starts(false), generation >= 9 ? 1 : 0);
    EXPECT_EQ(exchange.early_starts(true), 0);
    EXPECT_EQ(exchange.domain_of_plan(),
              generation >= 9 ? cudaLaunchMemSyncDomainRemote : cudaLaunchMemSyncDomainDefault);
  });
}

TEST_F(CudaExperts, APlanWithExactSizingCannotBeCaptured) {
  on_processes(2, {}, [](Member& member) {
    Exchange exchange(member);
    ASSERT_EQ(exchange.init(), UCC_OK);
    must(cudaStreamBeginCapture(exchange.stream(), cudaStreamCaptureModeGlobal));
    EXPECT_EQ(exchange.plan(), UCC_ERR_INVALID_PARAM);
    cudaGraph_t graph = nullptr;
    std::size_t nodes = 1;
    must(cudaStreamEndCapture(exchange.stream(), &graph));
    must(cudaGraphGetNodes(graph, nullptr, &nodes));
    EXPECT_EQ(nodes, 0);
    EXPECT_EQ(exchange.plan(), UCC_OK);
  });
}

TEST_F(CudaExperts, TheLimitsOfAGpuAreRefusedByName) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    LogFile log;
    MemberOptions options = log.options();
    options.settings.emplace_back("TL_CUDA_WINDOW_SIZE", "64k");
    const Member member(oob, options);
    const auto expect_refusal = [&](const char* words, void (*change)(Exchange&)) {
      Exchange exchange(member);
      change(exchange);
      EXPECT_EQ(exchange.init(), UCC_ERR_INVALID_PARAM);
      log.expect(words);
    };
    expect_refusal("at most 4096", [](Exchange& it) { it.plan_args.routing.num_experts = 4098; });
    expect_refusal("recv_x is", [](Exchange& it) { it.dispatch_args.recv_x = &it; });
    expect_refusal("WINDOW_SIZE", [](Exchange& it) { it.dispatch_args.hidden = 32 * kib; });
    expect_refusal("num_tokens * top_k", [](Exchange& it) {
      it.plan_args.max_tokens = 0;
      it.plan_args.routing.num_tokens = 1 << 30;
    });

    Exchange at_the_limit(member);
    at_the_limit.plan_args.routing.num_experts = 4096;
    at_the_limit.plan_args.layout = STRETTO_EP_LAYOUT_BY_EXPERT;
    ASSERT_EQ(at_the_limit.init(), UCC_OK);
    EXPECT_EQ(at_the_limit.plan(), UCC_OK);
    EXPECT_EQ(at_the_limit.dispatch(), UCC_OK);
  });
}

// Under exact sizing only the kernel knows that rows will come.
TEST_F(CudaExperts, RowsWithNoBufferFailTheCallOnEveryRank) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    LogFile log;
    MemberOptions options = log.options();
    options.settings.push_back(outliving);
    const Member member(oob, options);
    Exchange exchange(member);
    exchange.dispatch_args.recv_x = nullptr;
    ASSERT_EQ(exchange.init(), UCC_OK);
    ASSERT_EQ(exchange.plan(), UCC_OK);
    oob_barrier(member.oob());
    EXPECT_EQ(exchange.dispatch(), UCC_ERR_INVALID_PARAM);
    log.expect("has rows, but passed NULL");
  });
}

// The masked rank may still be copying there.
TEST_F(CudaExperts, ADirectBufferIsNotReusedAfterAMasking) {
  on_processes(2, {}, [](Member& member) {
    ASSERT_EQ(stretto_ep_enable_masking(member.team()), UCC_OK);
    Exchange exchange(member);
    const auto next_allocation = [&] { return allocate(member, Memory::library, kib).get(); };
    std::shared_ptr<void> rows = allocate(member, Memory::library, kib);
    const std::shared_ptr<void> neighbour = allocate(member, Memory::library, kib);
    const void* place = exchange.dispatch_args.recv_x = rows.get();
    ASSERT_EQ(exchange.init(), UCC_OK);
    ASSERT_EQ(exchange.plan(), UCC_OK);
    ASSERT_EQ(exchange.dispatch(), UCC_OK);
    oob_barrier(member.oob());
    if (member.rank() == 0) {
      ASSERT_EQ(stretto_ep_mask_rank(member.team(), 1), UCC_OK);
      rows.reset();
      EXPECT_NE(next_allocation(), place);
    }
    oob_barrier(member.oob());
  });
}

}  // namespace
}  // namespace stretto::test
