// mc/cuda: tells GPU pointers from host pointers, allocates the heap's GPU memory, and copies it.
#include "component/entry_point.h"
#include "components/mc/cuda/copier.h"
#include "components/mc/cuda/device_slab.h"
#include "components/mc/cuda/gpudirect.h"

namespace stretto::gpu {
namespace {

// The memory component for CUDA.
class CudaMemory : public MemoryComponent, public RdmaMemory {
 public:
  std::string_view name() const override { return "cuda"; }
  MemoryKind kind() const override { return MemoryKind::cuda; }
  bool available() override { return has_driver(); }

  std::optional<MemoryKind> classify(const void* pointer) override {
    const std::optional<PointerAttributes> info = inspect(pointer);
    return info && info->kind != MemoryKind::host ? std::optional(info->kind) : std::nullopt;
  }

  int current_device() override { return gpu::current_device(); }

  std::unique_ptr<Slab> make_slab(std::size_t least_bytes) override {
    return std::make_unique<DeviceSlab>(current_device(), least_bytes);
  }

  std::shared_ptr<Copier> open_copier(const void* sample) override {
    return copier_of(device_for(sample));
  }

  std::optional<RdmaMemory::Allocation> allocation_at(const void* pointer) override {
    return gpu::allocation_at(pointer);
  }
  Descriptor export_dma_buf(ConstBytes pages) override { return gpu::export_dma_buf(pages); }
};

}  // namespace
}  // namespace stretto::gpu

STRETTO_COMPONENT(stretto::gpu::CudaMemory);
