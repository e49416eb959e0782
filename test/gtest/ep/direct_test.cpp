// Which rows a GPU moves straight between its peers' buffers.
#include "ep/rig.h"

namespace stretto::test {
namespace {

using GpuRows = GpuNodes;

constexpr std::uint64_t tokens = 4;
constexpr std::uint32_t top_k = 8;

// All slots name the last rank's expert, so the bytes show whether a token crossed once or for
// each.
std::unique_ptr<Batch> make_batch(Rig& rig, Path::Buffers buffers) {
  return rig.make({.tokens = {tokens, tokens},
                   .top_k = top_k,
                   .routing = Routing::one_expert,
                   .layout = STRETTO_EP_LAYOUT_BY_EXPERT,
                   .capacity_factor = 1,
                   .weighted = true},
                  {buffers});
}

// Checks the results, and returns how often a token of rank 0 crossed in the combine.
std::uint64_t crossings(Rig& rig, Batch& batch) {
  batch.load({});
  rig.check(batch);
  rig.oob_barrier();
  const std::uint64_t own = batch.query().remote_bytes / batch.combine_payload() / tokens;
  return launch::oob_gather(rig.member().oob(), own)[0];
}

// Each batch's memory is new, and takes the place of an earlier one's in the cache of mappings.
TEST_F(GpuRows, AreDirectInAShortCallOnOrdinaryMemory) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    Rig rig(oob, "cuda", {}, {{{"TL_CUDA_MAPPINGS", "2"}}});
    for (int allocation = 0; allocation < 4; ++allocation) {
      const auto batch = make_batch(rig, Path::Buffers::ordinary);
      // Peers unmap and map in the background.
      for (int round = 0; round < 3000 && crossings(rig, *batch) != top_k; ++round) {
      }
      EXPECT_EQ(crossings(rig, *batch), top_k);
    }
    rig.oob_barrier();
  });
}

TEST_F(GpuRows, CrossOnceInALongerCall) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    Rig rig(oob, "cuda", {}, {{{"TL_CUDA_DIRECT_SIZE", "2047"}}});
    const auto batch = make_batch(rig, Path::Buffers::library);
    for (int round = 0; round < 30; ++round) {
      EXPECT_EQ(crossings(rig, *batch), 1);
    }
    rig.oob_barrier();
  });
}

}  // namespace
}  // namespace stretto::test
