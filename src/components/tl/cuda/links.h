#pragma once

#include "components/tl/cuda/device.h"

namespace stretto::gpu {

// From best to worst. A GPU that this process cannot see is `hidden`, and only mapping can tell.
enum class Link : std::uint8_t { same_gpu, nvlink, pcie, hidden, none };

std::string_view name_of(Link link);

Link link_between(const Device& own, const cudaUUID_t& other);

}  // namespace stretto::gpu
