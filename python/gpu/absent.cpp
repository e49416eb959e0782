#include <c10/util/Exception.h>

#include "gpu/memory.h"

namespace stretto::python {

void prepare_gpu(c10::DeviceIndex /*device*/) {}

void enter_pool(c10::DeviceIndex /*device*/, std::optional<std::size_t> /*bytes*/) {
  pool_allocator();
}

void leave_pool() {}

void empty_pools() {}

pybind11::object pool_allocator() {
  C10_THROW_ERROR(NotImplementedError, "Stretto was built without CUDA, or for a torch without it");
}

}  // namespace stretto::python
