// What the expert-parallel benchmark and tests need of CUDA. In a build without it, all of it
// fails.
#pragma once

#include <memory>

#include "perf/gpu.h"

namespace stretto::perf::ep {

// Device memory that lies in several physical allocations, however short it is.
std::shared_ptr<void> allocate_chunked(std::size_t bytes);

inline constexpr auto capture = Gpu::capture;

}  // namespace stretto::perf::ep
