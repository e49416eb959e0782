#pragma once

#include <array>
#include <string_view>

#include "components/tl/cuda/kernels/collective.h"

namespace stretto::gpu {

// Whether peers can address a buffer, as far as the host knows at post, or why not.
enum class Way : std::uint8_t { direct, not_yet, too_short, unshareable, no_room, refused };

constexpr std::string_view describe(Way way) {
  constexpr auto texts = std::to_array<std::string_view>({
      "direct: all peers have mapped it",
      "staged: not all peers have mapped it yet",
      "staged: it is short",
      "staged: it is not one allocation of cudaMalloc or stretto_mem_alloc",
      "staged: all of UCC_TL_CUDA_MAPPINGS are in use",
      "staged: CUDA IPC refused it",
  });
  return texts[static_cast<std::size_t>(way)];
}

}  // namespace stretto::gpu
