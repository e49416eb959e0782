#pragma once

#include <array>
#include <string_view>

#include "components/tl/cuda/collectives/params.h"

namespace stretto::gpu {

// Whether peers can address a buffer directly, as far as the host knows at post. If not, this gives
// the reason, and the data is copied through the window. The log calls that "staged".
enum class BufferPath : std::uint8_t {
  direct,
  mapping_pending,
  too_short,
  unshareable,
  cache_full,
  refused
};

constexpr std::string_view describe(BufferPath path) {
  constexpr auto texts = std::to_array<std::string_view>({
      "direct: all peers have mapped it",
      "staged: not all peers have mapped it yet",
      "staged: it is short",
      "staged: it is not one allocation of cudaMalloc or stretto_mem_alloc",
      "staged: all of UCC_TL_CUDA_MAPPINGS are in use",
      "staged: CUDA IPC refused it",
  });
  return texts[static_cast<std::size_t>(path)];
}

}  // namespace stretto::gpu
