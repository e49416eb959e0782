// How a dispatch fills the received rows that hold no token.
#pragma once

#include <utility>

#include "components/tl/cuda/ep/row_target.cuh"

namespace stretto::gpu {

// Marks a row that holds no token. `tile` starts with zeros.
__device__ __noinline__ inline void zero_row(const DispatchParams& params, Tile tile,
                                             std::uint64_t row) {
  const DispatchPeerArgs& args = params.handshake.args;
  const RouteTable& table = params.exchange.table;
  const auto bytes = static_cast<std::uint32_t>(params.format.bytes);
  const std::uint32_t tile_bytes = params.exchange.dev_comm.tile_bytes;
  for (std::uint32_t at = 0; at < bytes; at += tile_bytes) {
    tile.store(lane() == 0 ? args.rows + row * bytes + at : nullptr,
               std::min(tile_bytes, bytes - at));
  }
  for (std::uint32_t column = lane(); column < params.format.scale_items; column += warp_size) {
    scales_of(args, row)[std::uint64_t{column} * args.scale_column_stride] = 0;
  }
  if (const std::uint32_t count = table.by_rank ? table.top_k : 1;
      args.weights != nullptr && lane() < count) {
    args.weights[row * count + lane()] = 0;
  }
  if (lane() == 0) {
    write_source(args, row, -1, -1);
  }
}

__device__ inline void mark_unused_rows(const DispatchParams& params, std::uint32_t warp,
                                        std::uint32_t warps) {
  const DispatchPeerArgs& args = params.handshake.args;
  if (args.experts == nullptr) {
    return;
  }
  const Gap unused = params.exchange.table.gaps[0];
  const std::uint64_t top_k = params.exchange.table.top_k;
  for (std::uint64_t at = unused.first * top_k + warp * warp_size + lane(); at < unused.end * top_k;
       at += warps * warp_size) {
    write_expert(args, at, ep::no_expert);
  }
}

__device__ __forceinline__ void zero_rows(const DispatchParams& params, Tile& tile,
                                          std::uint32_t warp, std::uint32_t warps) {
  const RouteTable& table = params.exchange.table;
  tile.evict_stores_first();  // The tokens' rows should stay in the cache.
  bool is_cleared = false;
  const auto zero = [&](std::uint32_t row) {
    if (!std::exchange(is_cleared, true)) {
      tile.clear(std::min<std::uint64_t>(params.format.bytes, params.exchange.dev_comm.tile_bytes));
    }
    zero_row(params, tile, row);
  };
  const std::uint32_t longest = params.longest_gap;
  for (auto i = warp; i < table.experts_per_rank * longest; i += warps) {
    const std::uint32_t expert = i / longest;
    const Gap gap = table.gaps[expert];
    const std::uint64_t row = std::uint64_t{gap.first} + i % longest;
    if (row < (params.zeroes_slabs ? (expert + 1) * longest : gap.end)) {
      zero(row);
    }
  }
  for (std::uint64_t row = std::uint64_t{*table.rows} + warp; row < params.zeroed_capacity;
       row += warps) {
    zero(row);
  }
}

// The blocks from `first_block` on call it, once the plan has ended. The last warps go first.
__device__ __forceinline__ void fill_unused_rows(const DispatchParams& params, Tile& tile,
                                                 std::uint32_t first_block = 0) {
  const std::uint32_t blocks = gridDim.x - first_block;
  const std::uint32_t warps = blocks * warps_in_block();
  const std::uint32_t warp = warps - 1 - (warp_in_block() * blocks + blockIdx.x - first_block);
  if (params.exchange.table.by_rank) {
    mark_unused_rows(params, warp, warps);
  }
  if (params.longest_gap != 0 || params.zeroed_capacity != 0) {
    zero_rows(params, tile, warp, warps);
  }
}

}  // namespace stretto::gpu
