#pragma once

#include "component/device_memory.h"
#include "components/cuda/wrappers.h"
#include "components/tl/nccl/kernels.h"

namespace stretto::nccl {

// The GPU to which a team's first GPU call binds this rank.
class Device : NonMovable {
 public:
  Device(int ordinal, DeviceMemory& memory)
      : ordinal_(ordinal), context_(ordinal), memory_(memory) {
    const gpu::PrimaryContext::Entered entered(context_);
    cudaDeviceProp properties{};
    gpu::check(cudaGetDeviceProperties(&properties, ordinal), "reading the GPU's properties");
    gpu::check(load_kernels(), fmt::format("loading kernels for the {}", properties.name));
    uuid_ = properties.uuid;
    copier_ = &memory.copier_for(nullptr);
  }

  int ordinal() const { return ordinal_; }
  const gpu::PrimaryContext& context() const { return context_; }
  std::string_view uuid() const { return {uuid_.bytes, sizeof uuid_.bytes}; }

  DeviceMemory::Allocation take_memory(std::size_t bytes) {
    return memory_.take_on_device(*copier_, bytes);
  }
  DeviceMemory::Allocation take_pinned(std::size_t bytes) {
    return memory_.take_pinned(*copier_, bytes);
  }

  // Throws if the GPU has faulted, in which case queued work will never run.
  void check_health() const { copier_->check_health(); }

 private:
  int ordinal_;
  gpu::PrimaryContext context_;
  DeviceMemory& memory_;
  Copier* copier_ = nullptr;
  cudaUUID_t uuid_{};
};

}  // namespace stretto::nccl
