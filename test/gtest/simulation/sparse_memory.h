#pragma once

#include <sys/mman.h>

#include "base/error.h"

namespace stretto::test::simulation {

// Zeros, of which only the pages that are written take memory.
class SparseMemory : NonMovable {
 public:
  explicit SparseMemory(std::size_t bytes)
      : bytes_(bytes),
        start_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (start_ == MAP_FAILED) {
      fail_with_errno("mapping a simulated GPU's memory");
    }
    madvise(start_, bytes, MADV_NOHUGEPAGE);
  }
  ~SparseMemory() { munmap(start_, bytes_); }

  std::byte* data() const { return static_cast<std::byte*>(start_); }
  Bytes bytes() const { return {data(), bytes_}; }

 private:
  std::size_t bytes_;
  void* start_;
};

}  // namespace stretto::test::simulation
