#include "components/tl/mlx5/gpu_buffers.h"

#include "component/context.h"

namespace stretto::mlx5 {

std::unique_ptr<GpuBuffers> register_gpu_buffers(const Context& context, OffloadResources& offload,
                                                 const Call& call) {
  if (!offload.packed_order.empty()) {
    fail(UCC_ERR_NOT_SUPPORTED, "the ranks that share a NIC are not consecutive");
  }
  const auto acquire = [&](const Buffer& buffer, unsigned access) {
    // Its pages can move while they are registered.
    if (context.classify(buffer.data()) == MemoryKind::cuda_managed) {
      fail(UCC_ERR_NOT_SUPPORTED, "a buffer is managed memory");
    }
    return offload.node->registrations().acquire_on_gpu(buffer.whole(), access);
  };
  auto buffers = std::make_unique<GpuBuffers>();
  buffers->receive = acquire(call.dst, write_access);
  if (!call.in_place) {
    buffers->send = acquire(call.src, read_access);
  }
  return buffers;
}

}  // namespace stretto::mlx5
