#pragma once

#include "component/device_memory.h"
#include "components/tl/cuda/runtime/launcher.h"
#include "components/tl/cuda/settings.h"

namespace stretto::gpu {

// A rank's GPU, with the streams and launcher that one team uses on it. Construct, use and destroy
// a Device with its CUDA context entered.
class Device : NonMovable {
 public:
  Device(int ordinal, const PrimaryContext& context, const Settings& settings,
         DeviceMemory& device_memory, std::span<const void* const> more_kernels);

  int ordinal() const { return ordinal_; }
  const PrimaryContext& context() const { return context_; }
  const cudaUUID_t& uuid() const { return uuid_; }
  std::uint32_t sm_count() const { return properties_.multiProcessorCount; }
  std::size_t memory_bytes() const { return properties_.totalGlobalMem; }
  std::uint32_t shared_bytes() const { return shared_bytes_; }
  bool is_hopper() const { return hopper_; }

  // For calls that name no stream.
  cudaStream_t own_stream() const { return own_stream_.get(); }
  // For short copies, which must not queue behind a kernel that waits.
  cudaStream_t side_stream() const { return side_stream_.get(); }

  Launcher& launcher() { return launcher_; }
  DeviceMemory::Allocation take_memory(std::size_t bytes) {
    return device_memory_.take_on_device(copier_, bytes);
  }
  DeviceMemory::Allocation take_pinned(std::size_t bytes) {
    return device_memory_.take_pinned(copier_, bytes);
  }

  // Rejects memory that a kernel would fault on, since a fault leaves the program's GPU unusable.
  void require_device_accessible(const void* pointer, std::string_view name) const;

 private:
  void load(const void* kernel);

  int ordinal_;
  const PrimaryContext& context_;
  cudaUUID_t uuid_ = uuid_of(ordinal_);
  cudaDeviceProp properties_{};
  std::uint32_t shared_bytes_ = 0;
  bool hopper_;
  Stream own_stream_ = make_stream();
  Stream side_stream_ = make_stream();
  Launcher launcher_;
  DeviceMemory& device_memory_;
  Copier& copier_ = device_memory_.copier_for(nullptr);
};

}  // namespace stretto::gpu
