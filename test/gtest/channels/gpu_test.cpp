// What only a GPU can get wrong: graphs, and copies that would queue behind the kernels that wait
// for them.
#include "channels/rig.h"
#include "components/tl/cuda/proxy/rdma_ordering.h"
#include "support/cuda.h"

namespace stretto::test {
namespace {

using Kernels = WithChannels;

constexpr std::array<std::size_t, 3> sizes{9, 64 * kib, 3 * mib};

// A stream, and a place for a kernel's status. They last as long as the rank's process.
struct TestStream {
  TestStream() {
    EXPECT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
    EXPECT_EQ(cudaMallocHost(reinterpret_cast<void**>(&status), 2 * sizeof *status), cudaSuccess);
  }

  void read(ucc_status_t* to, const void* from) const {
    EXPECT_EQ(cudaMemcpyAsync(to, from, sizeof *to, cudaMemcpyDeviceToHost, stream), cudaSuccess);
  }

  ucc_status_t finish() const {
    EXPECT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
    return std::exchange(*status, UCC_INPROGRESS);
  }

  cudaStream_t stream = nullptr;
  ucc_status_t* status = nullptr;
};

TEST_P(Kernels, GraphsReplay) {
  on_ranks(2, [](Rig& rig) {
    constexpr std::size_t bytes = 100'000;
    const Rank peer = rig.rank() ^ 1;
    rig.open(bytes);
    const TestStream test_stream;
    const auto graph = capture(test_stream.stream, [&] {
      launch(rig.step_list({{Step::put_with_signal, peer, bytes}}), test_stream.status + 1,
             test_stream.stream);
      launch(rig.step_list({{Step::wait, peer}}), test_stream.status, test_stream.stream);
    });
    for (std::uint32_t round = 0; round < 10; ++round) {
      rig.fill_source(round, 0, bytes);
      ASSERT_EQ(cudaGraphLaunch(graph.get(), test_stream.stream), cudaSuccess);
      ASSERT_EQ(test_stream.finish(), UCC_OK);
      rig.expect_target(peer, round, 0, bytes, 0);
      rig.oob_barrier();
    }
  });
}

enum class Obstacle : std::uint8_t { full_gpu, queued_kernels, blocking_copy, device_sync, free };

// Rank 0 moves data both ways behind the obstacle. Rank 1 runs no kernel.
void transfer_despite(Rig& rig, Obstacle obstacle, std::uint32_t round, std::size_t bytes) {
  SCOPED_TRACE(testing::Message() << "obstacle " << int(obstacle) << ", " << bytes << " bytes");
  rig.fill_source(round, 0, bytes);
  rig.oob_barrier();
  if (rig.rank() == 0) {
    const TestStream test_stream;
    const StepList step_list = rig.step_list(
        {{Step::put, 1, bytes}, {Step::flush, 1}, {Step::get, 1, bytes}, {Step::flush, 1}});
    void* spare = nullptr;
    EXPECT_EQ(cudaMalloc(&spare, 1), cudaSuccess);
    launch(step_list, test_stream.status, test_stream.stream, obstacle == Obstacle::full_gpu);
    for (int behind = 0; obstacle == Obstacle::queued_kernels && behind < 8; ++behind) {
      launch(rig.step_list({}), test_stream.status + 1, test_stream.stream);
      test_stream.read(test_stream.status + 1, rig.region(source_region));
    }
    if (obstacle == Obstacle::blocking_copy) {
      ucc_status_t pageable{};
      test_stream.read(&pageable, rig.region(source_region));
    } else if (obstacle == Obstacle::device_sync) {
      EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    } else if (obstacle == Obstacle::free) {
      EXPECT_EQ(cudaFree(std::exchange(spare, nullptr)), cudaSuccess);
    }
    EXPECT_EQ(test_stream.finish(), UCC_OK);
    EXPECT_EQ(cudaFree(spare), cudaSuccess);
  }
  rig.oob_barrier();
  rig.expect_target(rig.rank() ^ 1, round, 0, bytes, 0);
}

// With one hardware queue, all streams of a context wait behind each other.
void transfer_despite(const std::vector<Obstacle>& obstacles, Platform platform,
                      const MemberOptions& options) {
  on_bare_processes(2, [&](const ucc_oob_coll_t& oob) {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1);
    Member member(oob, options);
    Rig rig(member, platform);
    rig.open(sizes.back(), {.timeout_seconds = 10});
    std::uint32_t round = 0;
    for (const Obstacle obstacle : obstacles) {
      for (const std::size_t bytes : sizes) {
        transfer_despite(rig, obstacle, round++, bytes);
        ASSERT_FALSE(testing::Test::HasFailure());
      }
    }
  });
}

TEST_P(Kernels, CopiesPassWaitingKernels) {
  transfer_despite(
      {Obstacle::device_sync, Obstacle::queued_kernels, Obstacle::blocking_copy, Obstacle::free},
      GetParam(), options_for(2));
}

TEST_P(Kernels, CopiesPassAKernelThatFillsTheGpu) {
  if (!GetParam().across_nodes && std::getenv("CUDA_MPS_PIPE_DIRECTORY") != nullptr) {
    GTEST_SKIP() << "under MPS, a copy within one GPU needs room on an SM";
  }
  transfer_despite({Obstacle::full_gpu}, GetParam(), options_for(2));
}

TEST(RdmaWrites, AreFlushedOnlyWhereThatIsNeededAndEnough) {
  const auto ordering_with = [](std::map<CUdevice_attribute, int> attributes) {
    return gpu::find_rdma_ordering([&](CUdevice_attribute name) { return attributes[name]; });
  };
  const std::pair can_flush{CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, 1};
  const std::pair is_ordered{CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 100};
  const std::pair has_c2c{CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES, 1};
  EXPECT_EQ(ordering_with({}), gpu::RdmaOrdering::impossible);
  EXPECT_EQ(ordering_with({can_flush}), gpu::RdmaOrdering::by_flush);
  EXPECT_EQ(ordering_with({can_flush, is_ordered}), gpu::RdmaOrdering::by_itself);
  EXPECT_EQ(ordering_with({can_flush, is_ordered, has_c2c}), gpu::RdmaOrdering::impossible);
}

INSTANTIATE_TEST_SUITE_P(, Kernels,
                         testing::Values(Platform{Hardware::gpu, false},
                                         Platform{Hardware::gpu, true}),
                         name_of);

}  // namespace
}  // namespace stretto::test
