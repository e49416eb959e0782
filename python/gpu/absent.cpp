#include <c10/util/Exception.h>

#include "gpu/memory.h"

namespace stretto::python {
namespace {

[[noreturn]] void refuse() {
  C10_THROW_ERROR(NotImplementedError, "Stretto was built without CUDA, or for a torch without it");
}

}  // namespace

void prepare_gpu(c10::DeviceIndex /*device*/) {}

void enter_pool(c10::DeviceIndex /*device*/, std::optional<std::size_t> /*bytes*/) { refuse(); }

void leave_pool() {}

bool has_gpu_pools() { return false; }

at::Tensor empty_in_pool(std::int64_t /*elements*/, const at::TensorOptions& /*options*/) {
  refuse();
}

void empty_pools() {}

std::shared_ptr<c10::Allocator> peer_visible_allocator() { refuse(); }

pybind11::object pool_allocator() { refuse(); }

}  // namespace stretto::python
