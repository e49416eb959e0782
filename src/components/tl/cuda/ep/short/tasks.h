// The tasks of a handle with so few tokens that its calls travel in packets.
#pragma once

#include "components/tl/cuda/runtime/kernel_task.h"
#include "ep/handle.h"

namespace stretto::gpu {

// All ranks get the same result.
bool has_short_plan(const ep::Handle& handle);

// Makes the task of a plan, dispatch or combine on such a handle.
std::unique_ptr<Task> make_short_task(Team& team, Call& call, GpuCommunicator& comm,
                                      bool low_latency);

}  // namespace stretto::gpu
