#pragma once

#include <map>
#include <mutex>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "csrc/group.h"
#include "csrc/job.h"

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
  // stream. An asynchronous CUDA job follows the current stream on one of the launcher's.
  c10::intrusive_ptr<c10d::Work> launch(const std::shared_ptr<Group>& group, Job job,
                                        const Manner& manner);

  // The GPU of the latest CUDA job, if there has been one.
  std::optional<c10::Device> gpu() const;

 private:
  c10::intrusive_ptr<c10d::Work> launch_on_gpu(const std::shared_ptr<Group>& group, Job job,
                                               const Manner& manner);
  c10::Stream own_stream(const Job& job);

  mutable std::mutex mutex_;
  std::optional<c10::Device> gpu_;
  std::map<std::pair<std::uint64_t, std::int64_t>, c10::Stream> streams_;
  std::atomic<bool> has_met_for_gpu_ = false;
};

}  // namespace stretto::python
