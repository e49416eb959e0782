// What the cache of a NIC's registrations relies on the CUDA driver for.
#include "components/mc/cuda/gpudirect.h"

#include "components/cuda/driver.h"
#include "components/cuda/virtual_memory.h"
#include "cuda/rig.h"

namespace stretto::test {
namespace {

using CudaGpuDirect = WithGpu;
using gpu::allocation_at;

void on_a_gpu(const std::function<void()>& body) {
  on_bare_processes(1, [&](const ucc_oob_coll_t& /*oob*/) {
    use_gpu(0);
    body();
  });
}

// Checks that `range` is one allocation from end to end, and returns its id.
std::uint64_t id_of(ConstBytes range) {
  const RdmaMemory::Allocation found = allocation_at(&range.back()).value();
  EXPECT_EQ(found.range.data(), range.data());
  EXPECT_EQ(found.range.size(), range.size());
  EXPECT_NE(found.id, 0);
  EXPECT_EQ(allocation_at(range.data()).value().id, found.id);
  return found.id;
}

TEST_F(CudaGpuDirect, MemoryThatIsAllocatedAgainHasANewId) {
  on_a_gpu([] {
    for (const std::size_t bytes : {std::size_t{512}, 20 * mib}) {
      std::uint64_t earlier = 0;
      for (int round = 0; round < 2; ++round) {
        void* memory = nullptr;
        must(cudaMalloc(&memory, bytes));
        const std::uint64_t id = id_of({static_cast<std::byte*>(memory), bytes});
        EXPECT_NE(std::exchange(earlier, id), id);
        must(cudaFree(memory));
        EXPECT_FALSE(allocation_at(memory).has_value());
      }
    }
  });
}

// PyTorch's expandable segments are like this.
TEST_F(CudaGpuDirect, EachMappingInAReservedRangeHasAnIdOfItsOwn) {
  on_a_gpu([] {
    constexpr std::size_t part = 4 * mib;
    gpu::AddressRange range(0, 3 * part);
    range.create(0, part);
    range.create(part, part);
    const std::uint64_t first = id_of(range.bytes().first(part));
    const ConstBytes middle = range.bytes().subspan(part, part);
    const std::uint64_t second = id_of(middle);
    EXPECT_NE(first, second);
    range.unmap(part);
    EXPECT_FALSE(allocation_at(middle.data()).has_value());
    range.create(part, part);
    EXPECT_NE(id_of(middle), second);
  });
}

TEST_F(CudaGpuDirect, APoolsMemoryHasNoIdAndHostMemoryNoAllocation) {
  on_a_gpu([] {
    void* memory = nullptr;
    must(cudaMallocAsync(&memory, mib, nullptr));
    must(cudaDeviceSynchronize());
    EXPECT_EQ(allocation_at(memory).value().id, 0);
    must(cudaMallocHost(&memory, mib));
    EXPECT_FALSE(allocation_at(memory).has_value());
    EXPECT_FALSE(allocation_at(static_cast<void*>(&memory)).has_value());
  });
}

TEST_F(CudaGpuDirect, PagesAreExportedAsADmaBuf) {
  const bool has_dma_buf = is_true_in_a_child([] {
    int value = 0;
    gpu::driver().device_attribute(&value, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
                                   gpu::current_device());
    return value != 0;
  });
  if (!has_dma_buf) {
    GTEST_SKIP() << "the GPU's driver has no dma-buf";
  }
  on_a_gpu([] {
    void* memory = nullptr;
    must(cudaMalloc(&memory, 4 * mib));
    const Descriptor pages = gpu::export_dma_buf({static_cast<std::byte*>(memory) + mib, 2 * mib});
    EXPECT_EQ(lseek(pages.get(), 0, SEEK_END), 2 * mib);
  });
}

}  // namespace
}  // namespace stretto::test
