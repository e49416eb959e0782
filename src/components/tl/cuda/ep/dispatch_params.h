#pragma once

#include <array>

#include "components/tl/cuda/ep/route_table.h"
#include "ep/rows.h"

namespace stretto::gpu {

// A piece that is cast starts at a multiple of this, so that it shares no scale item with another.
inline constexpr std::uint32_t cast_granule_bytes =
    ep::channels_per_scale * ep::exponents_per_item * sizeof(std::uint16_t);

// Room for the scales of one piece, at the end of the tile.
inline constexpr std::uint32_t cast_scale_bytes = 256;

// A rank's receive buffers, as its peers see them. Those that it does not want are null.
struct DispatchPeerArgs {
  static constexpr std::uint32_t pointers = 5;

  std::byte* rows;
  ep::ScaleItem* scales;
  float* weights;
  void* experts;
  std::int32_t* sources;
  std::uint32_t scale_row_stride;
  std::uint32_t scale_column_stride;
  ep::SlabGaps scale_gaps;
  std::uint32_t tokens;
  std::uint32_t experts_are_int64;
};

// The dispatch kernel's parameters.
struct DispatchParams {
  ExchangeParams exchange;
  Handshake<DispatchPeerArgs> handshake;
  const std::byte* x;
  stretto_ep_scales_t scales;
  ep::RowFormat format;
  stretto_ep_cast_t cast;
  std::uint32_t longest_gap;                     // The most rows to zero after an expert's tokens.
  std::uint32_t zeroed_capacity;                 // The rows from N up to this are zeroed too.
  bool zeroes_slabs;                             // Each gap runs to the end of its slab.
  std::array<std::uint16_t, max_ranks> sources;  // The global rank of each local rank.
};

Kernel<DispatchParams> dispatch_kernel();

}  // namespace stretto::gpu
