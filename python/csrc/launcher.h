#pragma once

#include <mutex>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "csrc/call_builder.h"
#include "csrc/comm_streams.h"
#include "csrc/mailbox.h"
#include "csrc/team.h"

namespace stretto::python {

// The options of a torch call that say how to launch it.
struct LaunchMode {
  c10d::OpType type;
  bool is_async;
  std::chrono::milliseconds timeout;
};

// The names by which the program has asked for a group's backend, such as "gloo" and "nccl".
struct BackendNames {
  std::string on_host;
  std::string on_gpu;
};

// The part of the backend that posts a group's operations, with the stream semantics of torch's
// NCCL backend.
class Launcher {
 public:
  explicit Launcher(BackendNames names) : names_(std::move(names)) {}

  // A synchronous call returns no work. On the host it has completed, and on CUDA it is enqueued on
  // the current stream. An asynchronous CUDA call runs on one of the group's streams, after the
  // current stream's work. The profiler shows `call`, unless that is null.
  c10::intrusive_ptr<c10d::Work> launch(const std::shared_ptr<Team>& team, CallBuilder& builder,
                                        const LaunchMode& mode, const CallSummary* call = nullptr);
  // Fails the receives on the CPU that have no message yet.
  void close_mailbox();

  const BackendNames& names() const { return names_; }
  // The GPU of the latest CUDA call, if there has been one.
  std::optional<c10::Device> gpu() const;

 private:
  c10::intrusive_ptr<c10d::Work> launch_on_gpu(const std::shared_ptr<Team>& team,
                                               CallBuilder& builder, const LaunchMode& mode);
  std::shared_ptr<Mailbox> mailbox_of(const std::shared_ptr<Team>& team);

  BackendNames names_;
  std::atomic<c10::DeviceIndex> gpu_ = -1;
  CommStreams streams_;
  std::atomic<bool> did_gpu_barrier_ = false;
  std::mutex mutex_;
  std::shared_ptr<Mailbox> mailbox_;
};

}  // namespace stretto::python
