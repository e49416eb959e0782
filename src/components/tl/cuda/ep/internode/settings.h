#pragma once

#include "components/tl/cuda/ep/internode/chunks.h"
#include "config/config.h"

namespace stretto::gpu {

inline constexpr BytesSetting chunk_size_setting{
    "TL_CUDA_PARCEL_SIZE",
    "auto",
    "The longest message of an expert call between nodes. A rank holds 24 for each rank of "
    "another node that it exchanges tokens with, and a SEND starts up to eight. auto is 2M, or "
    "less "
    "so that all take at most 768M.",
    {.least = min_chunk_bytes, .most = 256 * mib, .automatic = true, .team_wide = true}};

// In the order of the setting's choices.
enum class ChunksOnGpu : std::uint8_t { automatic, always, never };

inline constexpr ChoiceSetting chunks_on_gpu_setting{
    "TL_CUDA_PARCELS_ON_GPU",
    "auto",
    "Whether the messages of expert calls between nodes are in GPU memory, or else in pinned host "
    "memory. auto keeps them on the GPU if GPUDirect RDMA passes a trial on all ranks. y does so "
    "even if the proxy must copy them, unless the team masks.",
    {.choices = "auto,y,n"}};

}  // namespace stretto::gpu
