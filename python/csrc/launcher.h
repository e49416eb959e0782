#pragma once

#include <mutex>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "csrc/group.h"
#include "csrc/job.h"
#include "csrc/lanes.h"

namespace stretto::python {

struct Manner {
  c10d::OpType type;
  bool is_async;
  std::chrono::milliseconds timeout;
};

// Starts a group's jobs, with the stream semantics of torch's NCCL backend.
class Launcher {
 public:
  // A synchronous job returns no work. On the host it has ended, and on CUDA it is in the current
  // stream. An asynchronous CUDA job follows the current stream on that of its lane.
  c10::intrusive_ptr<c10d::Work> launch(const std::shared_ptr<Group>& group, Job job,
                                        const Manner& manner);

  // The GPU of the latest CUDA job, if there has been one.
  std::optional<c10::Device> gpu() const;

 private:
  c10::intrusive_ptr<c10d::Work> launch_on_gpu(const std::shared_ptr<Group>& group, Job job,
                                               const Manner& manner);

  mutable std::mutex mutex_;
  std::optional<c10::Device> gpu_;
  Lanes lanes_;
  std::atomic<bool> has_met_for_gpu_ = false;
};

}  // namespace stretto::python
