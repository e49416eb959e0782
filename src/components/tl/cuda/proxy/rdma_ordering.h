#pragma once

#include <cuda.h>

#include <cstdint>

namespace stretto::gpu {

// What it takes for a running kernel that acquires a flag in host memory to see a NIC's earlier
// writes to GPU memory.
enum class RdmaOrdering : std::uint8_t { by_itself, by_flush, impossible };

// `attribute` returns the value of one of the GPU's CUdevice_attributes.
template <class Attribute>
RdmaOrdering find_rdma_ordering(Attribute attribute) {
  // On Grace the flag comes by C2C and the data may come by PCIe. No flush orders two such paths.
  if (attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES) != 0) {
    return RdmaOrdering::impossible;
  }
  if (attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >=
      CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER) {
    return RdmaOrdering::by_itself;
  }
  const bool can_flush = (attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
                          CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST) != 0;
  return can_flush ? RdmaOrdering::by_flush : RdmaOrdering::impossible;
}

}  // namespace stretto::gpu
