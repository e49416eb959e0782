// What only a GPU can get wrong: graphs, and copies that would queue behind the kernels that wait
// for them.
#include <cuda_runtime_api.h>

#include "channels/rig.h"

namespace stretto::test {
namespace {

using Kernels = WithChannels;

constexpr std::array<std::size_t, 3> sizes{9, 64 * kib, 3 * mib};

// A stream, and a place for a kernel's status. They last as long as the rank's process.
struct Lane {
  Lane() {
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
    const Lane lane;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    ASSERT_EQ(cudaStreamBeginCapture(lane.stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    launch(rig.script({{Step::put_with_signal, peer, bytes}}), lane.status + 1, lane.stream);
    launch(rig.script({{Step::wait, peer}}), lane.status, lane.stream);
    ASSERT_EQ(cudaStreamEndCapture(lane.stream, &graph), cudaSuccess);
    ASSERT_EQ(cudaGraphInstantiate(&executable, graph), cudaSuccess);
    for (std::uint32_t round = 0; round < 10; ++round) {
      rig.fill_outbox(round, 0, bytes);
      ASSERT_EQ(cudaGraphLaunch(executable, lane.stream), cudaSuccess);
      ASSERT_EQ(lane.finish(), UCC_OK);
      rig.expect_inbox(peer, round, 0, bytes, 0);
      rig.oob_barrier();
    }
  });
}

enum class Obstacle : std::uint8_t { full_gpu, queued_kernels, blocking_copy, device_sync, free };

// Rank 0 moves data both ways behind the obstacle. Rank 1 runs no kernel.
void transfer_despite(Rig& rig, Obstacle obstacle, std::uint32_t round, std::size_t bytes) {
  SCOPED_TRACE(testing::Message() << "obstacle " << int(obstacle) << ", " << bytes << " bytes");
  rig.fill_outbox(round, 0, bytes);
  rig.oob_barrier();
  if (rig.rank() == 0) {
    const Lane lane;
    const Script script = rig.script(
        {{Step::put, 1, bytes}, {Step::flush, 1}, {Step::get, 1, bytes}, {Step::flush, 1}});
    void* spare = nullptr;
    EXPECT_EQ(cudaMalloc(&spare, 1), cudaSuccess);
    launch(script, lane.status, lane.stream, obstacle == Obstacle::full_gpu);
    for (int behind = 0; obstacle == Obstacle::queued_kernels && behind < 8; ++behind) {
      launch(rig.script({}), lane.status + 1, lane.stream);
      lane.read(lane.status + 1, rig.region(outbox));
    }
    if (obstacle == Obstacle::blocking_copy) {
      ucc_status_t pageable{};
      lane.read(&pageable, rig.region(outbox));
    } else if (obstacle == Obstacle::device_sync) {
      EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    } else if (obstacle == Obstacle::free) {
      EXPECT_EQ(cudaFree(std::exchange(spare, nullptr)), cudaSuccess);
    }
    EXPECT_EQ(lane.finish(), UCC_OK);
    EXPECT_EQ(cudaFree(spare), cudaSuccess);
  }
  rig.oob_barrier();
  rig.expect_inbox(rig.rank() ^ 1, round, 0, bytes, 0);
}

// With one hardware queue, all streams of a context wait behind each other.
void transfer_despite(const std::vector<Obstacle>& obstacles, Venue venue,
                      const MemberOptions& options) {
  on_bare_processes(2, [&](const ucc_oob_coll_t& oob) {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1);
    Member member(oob, options);
    Rig rig(member, venue);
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

INSTANTIATE_TEST_SUITE_P(, Kernels,
                         testing::Values(Venue{Hardware::gpu, false}, Venue{Hardware::gpu, true}),
                         name_of);

}  // namespace
}  // namespace stretto::test
