// mc/cuda: tells GPU pointers from host ones, and supplies the heap with GPU memory.
#include "components/cuda/driver.h"
#include "components/cuda/virtual_memory.h"
#include "core/entry_point.h"

namespace stretto::gpu {
namespace {

struct DeviceSlab : Slab {
  DeviceSlab(int ordinal, std::size_t size) : range(ordinal, size) {
    file = create_device_memory(ordinal, size);
    range.map(file, 0, size);
    bytes = range.bytes();
    kind = MemoryKind::cuda;
    device = ordinal;
  }

  AddressRange range;
};

class CudaMemory : public MemoryComponent {
 public:
  std::string_view name() const override { return "cuda"; }
  MemoryKind kind() const override { return MemoryKind::cuda; }
  bool available() override { return has_driver(); }

  std::optional<MemoryKind> classify(const void* pointer) override {
    const std::optional<PointerFacts> facts = inspect(pointer);
    return facts && facts->kind != MemoryKind::host ? std::optional(facts->kind) : std::nullopt;
  }

  int current_device() override { return gpu::current_device(); }

  std::unique_ptr<Slab> make_slab(std::size_t least_bytes) override {
    const int device = current_device();
    return std::make_unique<DeviceSlab>(device, round_up(least_bytes, page_bytes(device)));
  }
};

}  // namespace
}  // namespace stretto::gpu

STRETTO_COMPONENT(stretto::gpu::CudaMemory);
