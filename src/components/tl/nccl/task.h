#pragma once

#include "components/tl/nccl/checked_communicator.h"
#include "components/tl/nccl/settings.h"

namespace stretto::nccl {

// What a team lends to a task.
struct TaskResources {
  Device& device;
  CheckedCommunicator& communicator;
  const Settings& settings;
  Bytes scratch;
};

// Rejects buffers that NCCL's kernels would fault on.
void check_buffers(const Call& call, const Device& device);

std::unique_ptr<Task> make_nccl_task(Team& team, Call& call, Method method,
                                     const TaskResources& resources);

}  // namespace stretto::nccl
