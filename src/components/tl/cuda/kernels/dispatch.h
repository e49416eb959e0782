#pragma once

#include "components/tl/cuda/kernels/route_table.h"
#include "ep/rows.h"

namespace stretto::gpu {

// A rank's receive buffers. Those that it does not want are null.
struct DispatchPort {
  static constexpr std::uint32_t pointers = 5;

  std::byte* rows;
  ep::ScaleItem* scales;
  float* weights;
  void* experts;
  std::int32_t* sources;
  std::uint64_t scale_row_stride;
  std::uint64_t scale_column_stride;
  std::uint32_t tokens;
  std::uint32_t experts_are_int64;
};

struct DispatchParams {
  ExchangeParams exchange;
  Offer<DispatchPort> offer;
  const std::byte* x;
  stretto_ep_scales_t scales;
  ep::RowFormat format;
  stretto_ep_cast_t cast;
  std::uint32_t longest_padding;  // In rows.
  bool prefetch;                  // Warm the cache with x while the previous kernel runs.
};

Kernel<DispatchParams> dispatch_kernel();

}  // namespace stretto::gpu
