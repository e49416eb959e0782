// The tasks of a handle whose plan is deferred. Its split calls go through the send buffers, if
// they fit.
#pragma once

#include "components/tl/cuda/runtime/kernel_task.h"
#include "ep/handle.h"

namespace stretto::gpu {

// Whether the handle's plan runs with its first dispatch. All ranks get the same result.
bool defers_plan(const ep::Handle& handle, const Settings& settings);

// Makes the task of a plan, dispatch or combine on such a handle.
std::unique_ptr<Task> make_deferred_task(Team& team, Call& call, GpuCommunicator& comm);

}  // namespace stretto::gpu
