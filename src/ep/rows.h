// The sizes of rows, and the addresses of their scales. Kernels use this too.
#pragma once

#include <stretto/ep.h>

#include <cstdint>

#include "ep/fp8.h"

namespace stretto::ep {

using ScaleItem = std::uint32_t;

// The C layer enforces this limit, for a row and for its scales.
inline constexpr std::uint64_t max_row_bytes = 1 << 26;

// The sizes of one token's row and scales in a dispatch or combine.
struct RowFormat {
  // What each transfer of a row adds to remote_bytes.
  STRETTO_HOST_DEVICE std::uint64_t payload_bytes() const {
    return bytes + scale_items * sizeof(ScaleItem);
  }

  std::uint64_t source_bytes = 0;  // Of a row of x.
  std::uint64_t bytes = 0;         // Of a row as it is sent and received, which is after any cast.
  std::uint32_t scale_items = 0;   // Sent with each row: carried along, or made by a cast.
};

STRETTO_HOST_DEVICE inline RowFormat format_of(const stretto_ep_dispatch_args_t& args,
                                               std::uint64_t element_bytes) {
  const std::uint64_t source_bytes = args.hidden * element_bytes;
  if (args.cast == STRETTO_EP_CAST_NONE) {
    return {source_bytes, source_bytes, args.scales_per_row};
  }
  return {source_bytes, args.hidden, cast_scale_items(args.hidden, args.cast)};
}

// The items that the received scales skip after each slab, so that it has a matrix of its own.
struct SlabGaps {
  STRETTO_HOST_DEVICE std::uint64_t before(std::uint64_t row) const {
    return items == 0 ? 0 : std::uint64_t{static_cast<std::uint32_t>(row) / slab_rows} * items;
  }

  std::uint32_t slab_rows;
  std::uint32_t items;
};

STRETTO_HOST_DEVICE inline ScaleItem& scale_at(const stretto_ep_scales_t& scales, std::uint64_t row,
                                               std::uint64_t column) {
  return static_cast<ScaleItem*>(
      scales.data)[row * scales.row_stride + column * scales.column_stride];
}

}  // namespace stretto::ep
