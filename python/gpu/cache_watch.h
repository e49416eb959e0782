// Makes the library give its memory back whenever torch empties its cache, which it does on request
// and before it runs out of memory.
//
// Torch has no hook for that, but it reports each segment that it frees. So a sentinel is kept in
// its cache: an idle segment on a stream that no tensor uses.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

namespace stretto::python {

namespace allocator = c10::cuda::CUDACachingAllocator;

inline const cudaStream_t sentinel_stream = cudaStreamPerThread;

// Returns false if torch's allocator is not its own caching one.
bool watch_cache(c10::DeviceIndex device);

}  // namespace stretto::python
