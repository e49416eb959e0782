#pragma once

#include "config/config.h"

namespace stretto::gpu {

inline constexpr BytesSetting chunk_size_setting{
    "TL_CUDA_PARCEL_SIZE",
    "2M",
    "The longest message of an expert call between nodes. A rank holds 24 for each rank of "
    "another node that it exchanges tokens with, and a SEND starts up to eight.",
    {.least = 32 * kib, .most = 256 * mib, .team_wide = true}};

inline constexpr FlagSetting chunks_on_gpu_setting{
    "TL_CUDA_PARCELS_ON_GPU", "n",
    "Keeps the messages of expert calls between nodes in GPU memory, for a UCX that can reach it. "
    "Otherwise they are in pinned host memory, which kernels read and write themselves."};

}  // namespace stretto::gpu
