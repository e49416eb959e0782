#pragma once

#include "base/types.h"

namespace stretto::shm {

// The sizes at which a message changes its way through shared memory.
struct Limits {
  // The longest message that is copied into the ring unasked, and the length of a fragment.
  std::size_t piece_bytes;
  // From here on, an offer of private memory is read by the kernel and not copied twice.
  std::size_t single_copy_bytes;
};

}  // namespace stretto::shm
