// A warm round on host memory reaches no allocator.
#include <cstdlib>

#include "ep/rig.h"

namespace {

thread_local std::size_t allocations = 0;

}  // namespace

// AddressSanitizer has operators of its own, and the pools then keep nothing.
#ifndef STRETTO_ADDRESS_SANITIZER
[[gnu::noinline]] void* operator new(std::size_t bytes, std::align_val_t alignment) {
  ++allocations;
  void* block = nullptr;
  const std::size_t boundary = std::max(static_cast<std::size_t>(alignment), sizeof block);
  return posix_memalign(&block, boundary, bytes) == 0 ? block : throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  return operator new(bytes, std::align_val_t{alignof(std::max_align_t)});
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, std::size_t) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, std::align_val_t) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, std::size_t, std::align_val_t) noexcept {
  std::free(block);
}
#endif

namespace stretto::test {
namespace {

// From making a handle to destroying it.
std::size_t allocations_in_a_round(Rig& rig, const Batch& batch) {
  const std::size_t before = allocations;
  stretto_ep_handle_h handle = nullptr;
  ucc_coll_req_h request = nullptr;
  EXPECT_EQ(stretto_ep_plan_init(&batch.plan_args, &handle, &request, rig.member().team()), UCC_OK);
  EXPECT_EQ(rig.member().complete(request), UCC_OK);
  EXPECT_EQ(stretto_ep_dispatch_init(&batch.dispatch_args, &request, handle), UCC_OK);
  EXPECT_EQ(rig.member().complete(request), UCC_OK);
  EXPECT_EQ(stretto_ep_combine_init(&batch.combine_args, &request, handle), UCC_OK);
  EXPECT_EQ(rig.member().complete(request), UCC_OK);
  EXPECT_EQ(stretto_ep_handle_destroy(handle), UCC_OK);
  return allocations - before;
}

TEST_P(OnEachTransport, WarmCallsAllocateNothing) {
#ifdef STRETTO_ADDRESS_SANITIZER
  GTEST_SKIP() << "the pools keep nothing under AddressSanitizer";
#endif
  if (on_gpu()) {
    GTEST_SKIP() << "the CUDA runtime allocates as it likes";
  }
  on_ranks(3, [](Rig& rig) {
    const auto batch = rig.make({.tokens = {40, 30, 0},
                                 .layout = STRETTO_EP_LAYOUT_BY_EXPERT,
                                 .extras = Extras::usual,
                                 .hidden = 2048,
                                 .cast = STRETTO_EP_CAST_FP8,
                                 .weighted = true},
                                {});
    EXPECT_GT(allocations_in_a_round(rig, *batch), 0U);
    // The pool still grows whenever more messages than ever before arrive early.
    constexpr unsigned rounds = 40;
    unsigned quiet_rounds = 0;
    for (unsigned round = 0; round < rounds; ++round) {
      quiet_rounds += allocations_in_a_round(rig, *batch) == 0 ? 1 : 0;
    }
    EXPECT_GT(quiet_rounds, rounds / 2);
    batch->verify(everything);
  });
}

}  // namespace
}  // namespace stretto::test
