#pragma once

#include "base/error.h"
#include "components/tl/cuda/ep/internode/chunks.h"

namespace stretto::gpu {

// A token has up to `rows_in_window` rows in a window. The limits depend only on what ranks agree
// on. It fails unless one token fits.
inline RoundLimits round_limits(const ChunkFormat& format, std::uint32_t rows_in_window,
                                std::uint32_t chunk_bytes, std::uint32_t half_window_bytes,
                                const RelayMap& relay_map) {
  const auto tokens_within = [&](std::uint32_t room, std::uint32_t rows, std::string_view setting,
                                 std::uint32_t shares_in_setting) -> std::uint32_t {
    const std::uint64_t least = ChunkFormat::max_overhead + format.bytes_per_token(rows);
    require(least <= room, "rows of {} bytes need a {} of at least {} between these nodes",
            format.row_stride, setting, shares_in_setting * round_up(least, line_bytes));
    return (room - ChunkFormat::max_overhead) / format.bytes_per_token(rows);
  };
  const std::uint32_t shares = relay_map.max_recv_queues;
  const std::uint32_t share_bytes = half_window_bytes / shares / line_bytes * line_bytes;
  const std::uint32_t in_chunk = tokens_within(chunk_bytes, 1, "UCC_TL_CUDA_PARCEL_SIZE", 1);
  const auto in_both = [&](std::uint32_t rows) {
    return std::min(in_chunk,
                    tokens_within(share_bytes, rows, "UCC_TL_CUDA_WINDOW_SIZE", 2 * shares));
  };
  return {
      .tokens = in_both(rows_in_window), .pairs = in_both(1), .window_share_bytes = share_bytes};
}

}  // namespace stretto::gpu
