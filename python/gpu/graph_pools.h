// Peer-visible memory for CUDA graphs that the program captures into a pool of ordinary memory.
#pragma once

#include <memory>

#include "gpu/cache_watch.h"

namespace stretto::python {

bool is_capturing(c10::DeviceIndex device);

// A pool of `source` that lasts as long as the pool of the graph that is being captured. Graphs
// that share a pool share this one too.
c10::MempoolId_t pool_beside_graph(c10::DeviceIndex device,
                                   const std::shared_ptr<allocator::CUDAAllocator>& source);

// Torch then frees their segments once those are idle.
void close_pools_of_freed_graphs();

}  // namespace stretto::python
