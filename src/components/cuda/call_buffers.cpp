#include "components/cuda/call_buffers.h"

#include "base/process.h"
#include "components/cuda/driver.h"

namespace stretto::gpu {

const void* sample_of_collective(const Call& call) {
  for (const Buffer* side : {&call.dst, &call.src}) {
    for (Rank rank = 0; rank < call.group.size; ++rank) {
      if (const Bytes some = side->size() != 0 ? side->whole() : side->block(rank); !some.empty()) {
        return some.data();
      }
    }
  }
  return nullptr;
}

void require_accessible(int device, const void* pointer, std::string_view name) {
  if (pointer == nullptr) {
    return;
  }
  const std::optional<PointerAttributes> info = inspect(pointer);
  // What cudaMallocAsync gives a graph is only a reservation until the graph runs.
  if (!info && is_inaccessible_mapping(pointer)) {
    return;
  }
  require(info.has_value(), "{} is {}, which is not CUDA memory", name, pointer);
  require(info->kind != MemoryKind::cuda || info->device == device,
          "{} is on GPU {}, but this rank's first GPU call bound the team to GPU {}", name,
          info->device, device);
}

}  // namespace stretto::gpu
