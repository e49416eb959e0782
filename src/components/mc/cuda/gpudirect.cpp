#include "components/mc/cuda/gpudirect.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "components/cuda/primary_context.h"

namespace stretto::gpu {

// Short allocations share a mapping, and a reserved range holds many. An id covers what lies in
// both. A memory pool moves pages between its allocations, as it does at each launch of a graph.
std::optional<RdmaMemory::Allocation> allocation_at(const void* pointer) {
  unsigned type = 0;
  std::uint64_t id = 0;
  CUmemoryPool pool = nullptr;
  std::array<std::uintptr_t, 2> starts{};
  std::array<std::size_t, 2> sizes{};
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_BUFFER_ID,
                        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                        CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
                        CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
  std::array<void*, attributes.size()> values{
      &type,          &id,          static_cast<void*>(&pool), &starts.front(), &sizes.front(),
      &starts.back(), &sizes.back()};
  const CUresult result = driver().pointer_attributes(
      attributes.size(), attributes.data(), values.data(), reinterpret_cast<CUdeviceptr>(pointer));
  const std::uintptr_t begin = std::max(starts[0], starts[1]);
  const std::uintptr_t end = std::min(starts[0] + sizes[0], starts[1] + sizes[1]);
  if (result != CUDA_SUCCESS || type != CU_MEMORYTYPE_DEVICE || end <= begin) {
    return std::nullopt;
  }
  return RdmaMemory::Allocation{pool == nullptr ? id : 0,
                                {reinterpret_cast<const std::byte*>(begin), end - begin}};
}

Descriptor export_dma_buf(ConstBytes pages) {
  const int device = device_for(pages.data());
  int is_supported = 0;
  driver().device_attribute(&is_supported, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, device);
  if (is_supported == 0) {
    fail(UCC_ERR_NOT_SUPPORTED, "GPU {} has no dma-buf, which needs the open kernel driver",
         device);
  }
  const PrimaryContext context(device);
  const PrimaryContext::Entered entered(context);
  int number = -1;
  check(driver().export_range(&number, reinterpret_cast<CUdeviceptr>(pages.data()), pages.size(),
                              CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
        "exporting GPU memory as a dma-buf");
  return {number, "exporting GPU memory as a dma-buf"};
}

}  // namespace stretto::gpu
