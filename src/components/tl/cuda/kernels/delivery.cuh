// How a dispatch writes a token's scales and labels beside its row.
#pragma once

#include "components/tl/cuda/kernels/cast.cuh"
#include "components/tl/cuda/kernels/dispatch.h"
#include "components/tl/cuda/kernels/exchange.cuh"

namespace stretto::gpu {

// Where one lane sends a token's row and scales. Most lanes send them nowhere.
struct Landing {
  __device__ std::byte* at(std::uint32_t offset) const {
    return row != nullptr ? row + offset : nullptr;
  }

  std::byte* row = nullptr;
  ep::ScaleItem* scales = nullptr;
  std::uint64_t scale_stride = 0;
};

// Some of a row's scale items.
struct ScaleRun {
  const ep::ScaleItem* items;
  std::uint64_t stride;
  std::uint32_t first_column;
  std::uint32_t count;
};

__device__ inline void deliver_scales(const Landing& landing, const ScaleRun& run) {
  const LaneMask owners = lanes_where(landing.row != nullptr);
#pragma unroll 1
  for (std::uint32_t first = 0; first < run.count; first += warp_size) {
    const std::uint32_t index = first + lane();
    const ep::ScaleItem item = index < run.count ? run.items[index * run.stride] : 0;
    for_each_lane(owners, [&](std::uint32_t owner) {
      ep::ScaleItem* scales = from_lane(owner, landing.scales);
      const std::uint64_t stride = from_lane(owner, landing.scale_stride);
      if (index < run.count) {
        scales[(run.first_column + index) * stride] = item;
      }
    });
  }
}

__device__ inline void write_expert(const DispatchPort& port, std::uint64_t at,
                                    std::int32_t expert) {
  if (port.experts_are_int64 != 0) {
    static_cast<std::int64_t*>(port.experts)[at] = expert;
  } else {
    static_cast<std::int32_t*>(port.experts)[at] = expert;
  }
}

__device__ inline void write_source(const DispatchPort& port, std::uint64_t row, std::int32_t rank,
                                    std::int32_t token) {
  if (port.sources != nullptr) {
    port.sources[2 * row] = rank;
    port.sources[2 * row + 1] = token;
  }
}

__device__ inline Landing landing_in(const DispatchPort& port, std::uint32_t row,
                                     const ep::RowFormat& format) {
  return {port.rows + row * format.bytes, port.scales + row * port.scale_row_stride,
          port.scale_column_stride};
}

// Returns the scales that go with a piece in the tile. A cast makes them, and turns the tile and
// `piece` into their FP8 form. Scales that are carried along go with a row's last piece.
__device__ inline ScaleRun finish_piece(const DispatchParams& params, const Tile& tile,
                                        std::uint32_t token, Piece& piece) {
  if (params.cast == STRETTO_EP_CAST_NONE) {
    const bool is_last = piece.offset + piece.bytes == params.format.source_bytes;
    return {&ep::scale_at(params.scales, token, 0), params.scales.column_stride, 0,
            is_last ? params.format.scale_items : 0};
  }
  piece.offset /= sizeof(std::uint16_t);
  piece.bytes /= sizeof(std::uint16_t);
  auto* items = reinterpret_cast<ep::ScaleItem*>(tile.data() + params.exchange.fabric.tile_bytes -
                                                 cast_scale_bytes);
  cast_to_fp8(tile.data(), piece.bytes, params.cast, items);
  return {items, 1, ep::cast_scale_items(piece.offset, params.cast),
          ep::cast_scale_items(piece.bytes, params.cast)};
}

// The source, weights and local experts of each delivered row.
template <class PortOf>
__device__ void deliver_labels(const RouteTable& table, const Slot& slot, bool delivered, Rank home,
                               std::uint32_t token, PortOf port_of) {
  if (delivered && slot.owns_row) {
    const DispatchPort& port = port_of(slot.rank);
    write_source(port, slot.row, home, token);
    if (!table.by_rank && port.weights != nullptr) {
      port.weights[slot.row] = slot.weight;
    }
  }
  for_each_lane(lanes_where(table.by_rank && delivered && slot.leads), [&](std::uint32_t owner) {
    const Rank rank = from_lane(owner, slot.rank);
    const std::uint64_t at = std::uint64_t{from_lane(owner, slot.row)} * table.top_k + lane();
    const DispatchPort& port = port_of(rank);
    const bool there = slot.rank == rank;
    if (lane() < table.top_k && port.weights != nullptr) {
      port.weights[at] = there ? slot.weight : 0;
    }
    if (lane() < table.top_k && port.experts != nullptr) {
      const std::int32_t local = slot.expert - rank * table.experts_per_rank;
      write_expert(port, at, there ? local : ep::no_expert);
    }
  });
}

}  // namespace stretto::gpu
