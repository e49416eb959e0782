#pragma once

#include <optional>

#include "base/descriptor.h"

namespace stretto {

// What a transport needs in order to register device memory with a NIC. A MemoryComponent also
// derives from this if it can supply that. It is thread-safe.
class STRETTO_EXPORT RdmaMemory {
 public:
  // Addresses that keep their pages for as long as they keep their `id`.
  struct Allocation {
    // Never reused within a process. Zero if the pages may change unnoticed.
    std::uint64_t id;
    ConstBytes range;
  };

  // Returns nullopt unless `pointer` is in a live allocation on one of this component's devices.
  virtual std::optional<Allocation> allocation_at(const void* pointer) = 0;

  // Exports whole host pages of device memory. The memory stays on the device, even if it is freed,
  // until the descriptor and all registrations made with it are gone.
  virtual Descriptor export_dma_buf(ConstBytes pages) = 0;

 protected:
  ~RdmaMemory() = default;
};

}  // namespace stretto
