#pragma once

#include <vector>

#include "component/rdma_memory.h"
#include "components/tl/mlx5/memory.h"

namespace stretto {
class Context;
}

namespace stretto::mlx5 {

// Registers GPU memory with a NIC: through nvidia_peermem if that is loaded, or else as a dma-buf.
// Each method calls the GPU's driver.
class GpuDirect {
 public:
  explicit GpuDirect(const Context& context);

  std::optional<RdmaMemory::Allocation> allocation_at(const void* pointer) const;
  // `range` may also be host memory, as one buffer of a GPU call can be.
  Owned<ibv_mr> register_range(const ProtectionDomain& pd, ConstBytes range, unsigned access) const;

 private:
  std::vector<RdmaMemory*> memories_;
  bool has_peer_memory_;
};

}  // namespace stretto::mlx5
