// What tl/cuda makes of machines that stand-ins for the driver and NVML describe. It needs no GPU.
#include <algorithm>
#include <numeric>

#include "components/tl/cuda/proxy/copy_context.h"
#include "components/tl/cuda/runtime/topology.h"
#include "links/machine.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

using gpu::Link;
using stand_in::gpus;
using stand_in::machine;
using stand_in::Path;

Path on_a_switch(int /*from*/, int /*to*/) { return Path::nvlink; }
Path bridged_pairs(int from, int to) { return from / 2 == to / 2 ? Path::nvlink : Path::pcie; }
Path pcie_only(int /*from*/, int /*to*/) { return Path::pcie; }
Path two_sockets(int from, int to) { return from / 4 == to / 4 ? Path::pcie : Path::none; }
Path one_way(int from, int to) { return from == 6 && to == 1 ? Path::none : Path::nvlink; }

enum class Sees : std::uint8_t { all, all_reversed, its_own };

cudaUUID_t uuid_of_gpu(int gpu) {
  cudaUUID_t uuid{};
  *std::ranges::copy(stand_in::uuid_start, uuid.bytes).out = static_cast<char>(gpu);
  return uuid;
}

// The link that the rank on GPU `own` finds to GPU `other`.
Link link_between(int own, int other, Sees sees) {
  std::vector<int>& visible = machine().visible;
  visible.resize(sees == Sees::its_own ? 1 : gpus);
  std::iota(visible.begin(), visible.end(), sees == Sees::its_own ? own : 0);
  if (sees == Sees::all_reversed) {
    std::ranges::reverse(visible);
  }
  const auto ordinal = static_cast<int>(std::ranges::find(visible, own) - visible.begin());
  return gpu::find_link(ordinal, uuid_of_gpu(other));
}

// Of the ordered pairs of GPUs, how many have each kind of link, from `same_gpu` to `none`.
using Census = std::array<int, 5>;

Census count_links(Sees sees) {
  Census counts{};
  for (int own = 0; own < gpus; ++own) {
    for (int other = 0; other < gpus; ++other) {
      ++counts[static_cast<std::size_t>(link_between(own, other, sees))];
    }
  }
  return counts;
}

// The longest block that a team on the first `ranks` GPUs sends in packets, up to 1 MiB.
std::uint64_t longest_in_packets(int ranks, Sees sees) {
  Link worst = Link::same_gpu;
  for (int pair = 0; pair < ranks * ranks; ++pair) {
    worst = std::max(worst, link_between(pair / ranks, pair % ranks, sees));
  }
  std::uint64_t block = mib;
  while (!gpu::prefers_packets(worst, ranks, block)) {
    block /= 2;
  }
  return block;
}

// NVML starts once in a process.
void in_a_new_process(const std::function<void()>& body) {
  on_bare_processes(1, [&](const ucc_oob_coll_t& /*oob*/) { body(); });
}

TEST(Links, AreTheSameWhicheverGpusARankSees) {
  in_a_new_process([] {
    for (const Sees sees : {Sees::all, Sees::all_reversed, Sees::its_own}) {
      for (const auto& [path, census] :
           {std::pair(&on_a_switch, Census{8, 56}), std::pair(&bridged_pairs, Census{8, 8, 48}),
            std::pair(&pcie_only, Census{8, 0, 56}),
            std::pair(&two_sockets, Census{8, 0, 24, 0, 32}),
            std::pair(&one_way, Census{8, 54, 0, 0, 2})}) {
        machine().path = path;
        EXPECT_EQ(count_links(sees), census);
      }
      EXPECT_EQ(stand_in::nvml_starts_so_far(), sees == Sees::its_own ? 1 : 0);
    }
  });
}

TEST(Links, DecideHowLongABlockTravelsInPackets) {
  in_a_new_process([] {
    for (const Sees sees : {Sees::all, Sees::its_own}) {
      machine().path = on_a_switch;
      EXPECT_EQ(longest_in_packets(8, sees), mib);
      machine().path = bridged_pairs;
      EXPECT_EQ(longest_in_packets(2, sees), mib);
      EXPECT_EQ(longest_in_packets(8, sees), 8 * kib);
      machine().path = pcie_only;
      EXPECT_EQ(longest_in_packets(2, sees), 32 * kib);
      EXPECT_EQ(longest_in_packets(8, sees), 8 * kib);
    }
  });
}

TEST(Links, AGpuThatNvmlCannotShowIsLeftToTheTrial) {
  for (const bool is_confined : {false, true}) {
    in_a_new_process([&] {
      machine() = {.path = on_a_switch, .is_confined = is_confined, .nvml_starts = is_confined};
      EXPECT_EQ(count_links(Sees::its_own), (Census{8, 0, 0, 56}));
      EXPECT_EQ(longest_in_packets(8, Sees::its_own), 8 * kib);
    });
  }
}

TEST(Links, CanBeDescribedByASetting) {
  const gpu::DescribedLinks links("nnpp,nnpx,ppnn,pppn", 4);
  EXPECT_EQ(links.link(1, 1), Link::same_gpu);
  EXPECT_EQ(links.link(0, 1), Link::nvlink);
  EXPECT_EQ(links.link(2, 3), Link::pcie);
  EXPECT_EQ(links.link(3, 1), Link::none);
  for (const char* rows : {"nn,n", "nq,qn", "n"}) {
    EXPECT_THROW(gpu::DescribedLinks(rows, 2), Error) << rows;
  }
}

TEST(ProxyContext, IsTheProgramsOwnOnlyInExclusiveProcessMode) {
  for (const CUresult error :
       {CUDA_SUCCESS, CUDA_ERROR_DEVICE_UNAVAILABLE, CUDA_ERROR_INVALID_DEVICE}) {
    machine() = {.visible = {0}, .second_context_error = error};
    CUcontext primary = nullptr;
    CUcontext used = nullptr;
    gpu::driver().retain_primary_context(&primary, 0);
    gpu::CopyContext(0).make_current();
    gpu::driver().get_context(&used);
    EXPECT_NE(used, nullptr);
    EXPECT_EQ(used == primary, error != CUDA_SUCCESS);
    EXPECT_THROW(gpu::CopyContext(1), Error);
  }
}

}  // namespace
}  // namespace stretto::test
