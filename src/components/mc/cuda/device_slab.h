#pragma once

#include "components/cuda/driver.h"
#include "components/cuda/virtual_memory.h"
#include "memory/heap.h"

namespace stretto::gpu {

struct DeviceSlab : Slab {
  DeviceSlab(int ordinal, std::size_t least_bytes)
      : range(ordinal, round_up(least_bytes, page_bytes(ordinal))) {
    bytes = range.bytes();
    file = create_device_memory(ordinal, bytes.size());
    range.map(file, 0, bytes.size());
    kind = MemoryKind::cuda;
    device = ordinal;
  }

  AddressRange range;
};

}  // namespace stretto::gpu
