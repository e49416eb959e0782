#include "components/tl/cuda/runtime/device.h"

#include <algorithm>

#include "components/cuda/call_buffers.h"
#include "components/tl/cuda/collectives/params.h"
#include "components/tl/cuda/ep/buffered/params.h"
#include "components/tl/cuda/ep/short/params.h"
#include "components/tl/cuda/p2p/send_recv.h"
#include "components/tl/cuda/runtime/link_kernel.h"

namespace stretto::gpu {

Device::Device(int ordinal, const PrimaryContext& context, const Settings& settings,
               DeviceMemory& device_memory, std::span<const void* const> more_kernels)
    : ordinal_(ordinal),
      context_(context),
      hopper_(settings.hopper),
      device_memory_(device_memory) {
  constexpr std::size_t min_ampere_shared_bytes = 99 * kib;
  check(cudaGetDeviceProperties(&properties_, ordinal), "reading the GPU's properties");
  shared_bytes_ = settings.hopper ? properties_.sharedMemPerBlockOptin : min_ampere_shared_bytes;
  // Lazy loading of a kernel could wait for a running kernel that is waiting for it.
  for (const void* kernel :
       {packet_kernel(1).function, packet_kernel(max_ranks).function, bulk_kernel().function,
        send_recv_kernel().function, count_kernel().function, dispatch_kernel().function,
        combine_kernel().function, receive_kernel().function, link_kernel().function,
        send_tokens_kernel().function, receive_tokens_kernel().function,
        send_rows_kernel().function, sum_rows_kernel().function, short_dispatch_kernel().function,
        short_combine_kernel().function}) {
    load(kernel);
  }
  for (const bool by_rank : {false, true}) {
    load(plan_kernel(by_rank, false).function);
    load(plan_kernel(by_rank, true).function);
    load(deferred_plan_kernel(by_rank).function);
    load(short_plan_kernel(by_rank).function);
  }
  for (const void* kernel : more_kernels) {
    load(kernel);
  }
}

void Device::load(const void* kernel) {
  constexpr int hopper_version = 90;
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel),
        fmt::format("loading kernels for the {}", properties_.name));
  hopper_ = hopper_ && attributes.ptxVersion >= hopper_version;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(shared_bytes_ - attributes.sharedSizeBytes)),
        "raising a kernel's shared memory");
}

void Device::require_device_accessible(const void* pointer, std::string_view name) const {
  require_accessible(ordinal_, pointer, name);
}

}  // namespace stretto::gpu
