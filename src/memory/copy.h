#pragma once

#include <cstring>

#include "base/types.h"

namespace stretto {

// Copies host memory. Empty and identical ranges are fine, so in-place calls need no special case.
inline void copy(Bytes to, ConstBytes from) {
  if (!from.empty() && to.data() != from.data()) {
    std::memcpy(to.data(), from.data(), from.size());
  }
}

}  // namespace stretto
