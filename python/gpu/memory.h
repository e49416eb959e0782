// Where torch's CUDA allocator meets the library's memory. absent.cpp stands in if either lacks
// CUDA.
#pragma once

#include <c10/core/Device.h>
#include <pybind11/pybind11.h>

#include <optional>

namespace stretto::python {

// Comes before a team's first call on that GPU, for which the library allocates.
void prepare_gpu(c10::DeviceIndex device);

// Between these two, which may nest, the thread's new tensors on that GPU are peer-visible. `bytes`
// is their size, if it is known. They do nothing with an allocator that has no pools.
void enter_pool(c10::DeviceIndex device, std::optional<std::size_t> bytes);
void leave_pool();

// Gives back what the pools do not use.
void empty_pools();

// For a torch.cuda.MemPool of the caller's.
pybind11::object pool_allocator();

}  // namespace stretto::python
