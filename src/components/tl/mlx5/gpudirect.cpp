#include "components/tl/mlx5/gpudirect.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "component/context.h"

namespace stretto::mlx5 {
namespace {

bool has_peer_memory_driver() {
  const NicList found;
  if (found.nics.empty()) {
    return false;
  }
  const std::string_view path = found.nics.front()->ibdev_path;
  const std::string_view sysfs = path.substr(0, path.rfind("/class/"));
  const auto is_loaded = [&](const char* module) {
    return access(fmt::format("{}/{}/version", sysfs, module).c_str(), F_OK) == 0;
  };
  return std::ranges::any_of(std::array{"module/nvidia_peermem", "kernel/mm/memory_peers/nv_mem",
                                        "kernel/mm/memory_peers/nv_mem_nc"},
                             is_loaded);
}

// The registration holds a reference to the dma-buf, so its descriptor is closed at once.
Owned<ibv_mr> register_dma_buf(const ProtectionDomain& pd, RdmaMemory& memory, ConstBytes range,
                               unsigned access) {
  const auto page = static_cast<std::size_t>(getpagesize());
  const auto address = reinterpret_cast<std::uintptr_t>(range.data());
  const std::size_t offset = address % page;
  const Descriptor pages =
      memory.export_dma_buf({range.data() - offset, round_up(offset + range.size(), page)});
  ibv_mr* region = ibv_reg_dmabuf_mr(pd.get(), offset, range.size(), address, pages.get(),
                                     static_cast<int>(access));
  if (region == nullptr) {
    const int error = errno;
    fail(UCC_ERR_NO_RESOURCE, "registering a dma-buf of {} bytes with the NIC: {}", range.size(),
         std::strerror(error));
  }
  return Owned<ibv_mr>(region);
}

}  // namespace

GpuDirect::GpuDirect(const Context& context) : has_peer_memory_(has_peer_memory_driver()) {
  for (MemoryComponent* component : context.memory_components()) {
    if (auto* memory = dynamic_cast<RdmaMemory*>(component)) {
      memories_.push_back(memory);
    }
  }
}

std::optional<RdmaMemory::Allocation> GpuDirect::allocation_at(const void* pointer) const {
  for (RdmaMemory* memory : memories_) {
    if (const std::optional allocation = memory->allocation_at(pointer)) {
      return allocation;
    }
  }
  return std::nullopt;
}

Owned<ibv_mr> GpuDirect::register_range(const ProtectionDomain& pd, ConstBytes range,
                                        unsigned access) const {
  for (RdmaMemory* memory : memories_) {
    try {
      if (!has_peer_memory_ && memory->allocation_at(range.data())) {
        return register_dma_buf(pd, *memory, range, access);
      }
    } catch (const Error& error) {
      fail(error.status(), "nvidia_peermem is not loaded, and dma-buf failed: {}", error.what());
    }
  }
  return mlx5::register_range(pd, range, access);
}

}  // namespace stretto::mlx5
