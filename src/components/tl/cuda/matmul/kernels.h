#pragma once

#include <stretto/matmul.h>

#include "components/tl/cuda/device/communicator.h"
#include "components/tl/cuda/matmul/tiling.h"

namespace stretto::gpu {

// The scales of an operand's rows or columns.
struct Scales {
  const float* values;  // Null if every scale is 1.
  std::uint32_t step;   // Zero if the first scale applies to the whole tensor.
};

// The parameters of one round of a fused matmul.
struct RoundParams {
  STRETTO_HOST_DEVICE std::byte* slot(Rank owner, Rank sender) const {
    const Rank half = rounds_done % 2 == 1 ? 0 : 1;
    return windows + owner * window_stride + (half * dev_comm.ranks + sender) * slot_bytes;
  }

  DeviceCommunicator dev_comm;
  Handshake<NoPeerArgs> handshake;
  bool signals;  // Signalling and waiting may be separate launches.
  bool awaits;
  std::byte* windows;
  std::uint64_t window_stride;
  RowShares shares;
  Chunk chunk;
  std::uint64_t slot_bytes;
  std::uint64_t rounds_done;  // Including this one.
  Scales row_scales;
  Scales column_scales;
  float divisor;
  std::uint32_t n;
  std::uint16_t* out;
  stretto_matmul_timeline_t* timeline;
};

inline constexpr std::uint32_t signal_threads = 512;

// The part of a chunk that one thread block of the sum kernel covers.
inline constexpr std::uint32_t sum_warps = 8;
inline constexpr std::uint32_t sum_threads = sum_warps * warp_size;
inline constexpr std::uint32_t sum_rows_per_warp = 4;
inline constexpr std::uint32_t sum_block_rows = sum_warps * sum_rows_per_warp;
inline constexpr std::uint32_t sum_block_columns = warp_size * columns_per_vector;

Kernel<RoundParams> start_timeline_kernel();
// One block sends the chunk's scales, signals that its products are written, and waits for the
// signals of all ranks.
Kernel<RoundParams> signal_and_wait_kernel();
// Sums the chunk. This kernel waits for nothing, so its grid may fill the GPU.
Kernel<RoundParams> chunk_sum_kernel();
// One warp ends the call once every rank has summed, so that the next call can store at once.
Kernel<RoundParams> free_windows_kernel();

}  // namespace stretto::gpu
