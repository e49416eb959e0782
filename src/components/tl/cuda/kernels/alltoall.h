#pragma once

#include "components/tl/cuda/kernels/fabric.h"

namespace stretto::gpu {

struct AlltoallPort {
  static constexpr std::uint32_t pointers = 1;

  std::byte* blocks;
};

struct AlltoallParams {
  Fabric fabric;
  Offer<AlltoallPort> offer;  // Never visible in place, since peers would overwrite unsent data.
  const std::byte* source;
  std::uint64_t block_bytes;
};

Kernel<AlltoallParams> alltoall_kernel();

}  // namespace stretto::gpu
