// Where torch's CUDA allocator meets the library's memory. absent.cpp stands in if either lacks
// CUDA.
#pragma once

#include <ATen/core/Tensor.h>
#include <pybind11/pybind11.h>

#include <optional>

namespace stretto::python {

// Comes before a team's first call on that GPU, for which the library allocates.
void prepare_gpu(c10::DeviceIndex device);

// Between these two, which may nest, the thread's new tensors on that GPU are peer-visible. `bytes`
// is their size, if it is known. They do nothing with an allocator that has no pools.
void enter_pool(c10::DeviceIndex device, std::optional<std::size_t> bytes);
void leave_pool();

bool has_gpu_pools();
// A flat, peer-visible tensor, unless a graph is being captured. That places its own tensors.
at::Tensor empty_in_pool(std::int64_t elements, const at::TensorOptions& options);

// Gives back what the pools do not use.
void empty_pools();

// For a torch.cuda.MemPool of the caller's.
std::shared_ptr<c10::Allocator> peer_visible_allocator();
pybind11::object pool_allocator();

}  // namespace stretto::python
