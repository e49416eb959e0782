#pragma once

#include <stretto/ep.h>

#include "components/tl/cuda/ep/route_table.h"

namespace stretto::gpu {

// What a warp sums in one step.
inline constexpr std::uint32_t sum_granule_bytes = warp_size * vector_bytes;

enum class Element : std::uint8_t { bfloat16, float16, float32 };

// A rank's expert outputs, as its peers see them.
struct CombinePeerArgs {
  static constexpr std::uint32_t pointers = 2;

  const std::byte* rows;
  const float* weights;  // Null unless they are returned to the source rank.
  std::uint32_t tokens;
  std::uint32_t unused;
};

// The combine kernel's parameters.
struct CombineParams {
  ExchangeParams exchange;
  Handshake<CombinePeerArgs> handshake;
  const std::byte* biases[2];
  std::byte* out;
  float* out_weights;
  std::uint32_t bias_count;
  std::uint32_t row_bytes;
  Element element;
  bool returns_weights;
  stretto_ep_routing_t current;  // Its topk_idx is null unless the call has its own.
  const Route* planned;          // What that is compared with.
};

Kernel<CombineParams> combine_kernel();

}  // namespace stretto::gpu
