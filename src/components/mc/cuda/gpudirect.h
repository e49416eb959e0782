// GPU memory as a NIC's transport sees it. These have the contracts of RdmaMemory's methods.
#pragma once

#include "component/rdma_memory.h"

namespace stretto::gpu {

std::optional<RdmaMemory::Allocation> allocation_at(const void* pointer);
Descriptor export_dma_buf(ConstBytes pages);

}  // namespace stretto::gpu
