// How a dispatch writes a token's scales and metadata beside its row.
#pragma once

#include "components/tl/cuda/device/tile.cuh"
#include "components/tl/cuda/ep/cast.cuh"
#include "components/tl/cuda/ep/dispatch_params.h"
#include "components/tl/cuda/ep/slot.cuh"
#include "ep/routing.h"

namespace stretto::gpu {

// Where one lane stores a token's row and scales. For most lanes it is null.
struct RowTarget {
  __device__ std::byte* at(std::uint32_t offset) const {
    return row != nullptr ? row + offset : nullptr;
  }

  std::byte* row = nullptr;
  ep::ScaleItem* scales = nullptr;
  std::uint64_t scale_stride = 0;
};

// A range of a row's scale items.
struct ScaleRun {
  const ep::ScaleItem* items;
  std::uint64_t stride;
  std::uint32_t first_column;
  std::uint32_t count;
};

__device__ inline void write_scales(const RowTarget& target, const ScaleRun& run) {
  const LaneMask owners = lanes_where(target.row != nullptr);
#pragma unroll 1
  for (std::uint32_t first = 0; first < run.count; first += warp_size) {
    const std::uint32_t index = first + lane();
    const ep::ScaleItem item = index < run.count ? run.items[index * run.stride] : 0;
    for_each_lane(owners, [&](std::uint32_t owner) {
      ep::ScaleItem* scales = from_lane(owner, target.scales);
      const std::uint64_t stride = from_lane(owner, target.scale_stride);
      if (index < run.count) {
        scales[(run.first_column + index) * stride] = item;
      }
    });
  }
}

__device__ inline void write_expert(const DispatchPeerArgs& args, std::uint64_t at,
                                    std::int32_t expert) {
  if (args.experts_are_int64 != 0) {
    static_cast<std::int64_t*>(args.experts)[at] = expert;
  } else {
    static_cast<std::int32_t*>(args.experts)[at] = expert;
  }
}

__device__ inline void write_source(const DispatchPeerArgs& args, std::uint64_t row,
                                    std::int32_t rank, std::int32_t token) {
  if (args.sources != nullptr) {
    args.sources[2 * row] = rank;
    args.sources[2 * row + 1] = token;
  }
}

__device__ inline ep::ScaleItem* scales_of(const DispatchPeerArgs& args, std::uint64_t row) {
  return args.scales + row * args.scale_row_stride + args.scale_gaps.before(row);
}

__device__ inline RowTarget target_in(const DispatchPeerArgs& args, std::uint32_t row,
                                      const ep::RowFormat& format) {
  return {args.rows + row * format.bytes, scales_of(args, row), args.scale_column_stride};
}

// Where a cast leaves a piece's scales.
__device__ inline ep::ScaleItem* cast_scales(const DispatchParams& params, const Tile& tile) {
  return reinterpret_cast<ep::ScaleItem*>(tile.data() + params.exchange.dev_comm.tile_bytes -
                                          cast_scale_bytes);
}

// Converts a piece that is being loaded into the tile to FP8, if the call casts.
__device__ inline void cast_piece(const DispatchParams& params, Tile& tile, Piece piece) {
  if (params.cast != STRETTO_EP_CAST_NONE) {
    tile.await_loads();
    cast_to_fp8(tile.data(), piece.bytes / sizeof(std::uint16_t), params.cast,
                cast_scales(params, tile));
  }
}

// Returns the scales that go with a piece in the tile, and after a cast shrinks `piece` to its FP8
// bytes. Scales given by the caller go with a row's last piece.
__device__ inline ScaleRun finish_piece(const DispatchParams& params, const Tile& tile,
                                        std::uint32_t token, Piece& piece) {
  if (params.cast == STRETTO_EP_CAST_NONE) {
    const bool is_last = piece.offset + piece.bytes == params.format.source_bytes;
    return {&ep::scale_at(params.scales, token, 0), params.scales.column_stride, 0,
            is_last ? params.format.scale_items : 0};
  }
  piece.offset /= sizeof(std::uint16_t);
  piece.bytes /= sizeof(std::uint16_t);
  return {cast_scales(params, tile), 1, ep::cast_scale_items(piece.offset, params.cast),
          ep::cast_scale_items(piece.bytes, params.cast)};
}

// Writes the source, weights and local experts of each delivered row.
template <class ArgsOf>
__device__ void write_metadata(const RouteTable& table, const Slot& slot, bool delivered,
                               Rank source_rank, std::uint32_t token, ArgsOf args_of) {
  if (delivered && slot.owns_row) {
    const DispatchPeerArgs& args = args_of(slot.rank);
    write_source(args, slot.row, source_rank, token);
    if (!table.by_rank && args.weights != nullptr) {
      args.weights[slot.row] = slot.weight;
    }
    if (!table.by_rank && args.experts != nullptr) {
      write_expert(args, slot.row, static_cast<std::int32_t>(lane()));
    }
  }
  for_each_lane(lanes_where(table.by_rank && delivered && slot.leads), [&](std::uint32_t owner) {
    const Rank rank = from_lane(owner, slot.rank);
    const std::uint64_t at = std::uint64_t{from_lane(owner, slot.row)} * table.top_k + lane();
    const DispatchPeerArgs& args = args_of(rank);
    const bool there = slot.rank == rank;
    if (lane() < table.top_k && args.weights != nullptr) {
      args.weights[at] = there ? slot.weight : 0;
    }
    if (lane() < table.top_k && args.experts != nullptr) {
      const std::int32_t local = slot.expert - rank * table.experts_per_rank;
      write_expert(args, at, there ? local : ep::no_expert);
    }
  });
}

}  // namespace stretto::gpu
