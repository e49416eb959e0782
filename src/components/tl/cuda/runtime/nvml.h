// NVML, the driver's management library, opened at run time. It sees the GPUs that
// CUDA_VISIBLE_DEVICES hides, though not those outside a container or a device cgroup.
#pragma once

#include <optional>

#include "components/tl/cuda/runtime/topology.h"

namespace stretto::gpu {

// Returns nullopt if there is no NVML, or if it does not know both GPUs.
std::optional<PeerPath> ask_nvml(const cudaUUID_t& from, const cudaUUID_t& to);

}  // namespace stretto::gpu
