// GPUDirect RDMA: gives the NIC the caller's own GPU buffers.
#pragma once

#include "component/call.h"
#include "components/tl/mlx5/offload.h"

namespace stretto::mlx5 {

// The details of a GPU call that the core has ordered on its stream. The references are empty if
// the call's buffers are pinned copies, and `send` is if the call is in place.
struct GpuBuffers : CallDetails {
  RegistrationCache::Reference send;
  RegistrationCache::Reference receive;
};

// Fails, with the reason, if the NIC cannot use the buffers where they are.
std::unique_ptr<GpuBuffers> register_gpu_buffers(const Context& context, OffloadResources& offload,
                                                 const Call& call);

}  // namespace stretto::mlx5
