#pragma once

#include "component/release_queue.h"
#include "component/task.h"
#include "components/tl/cuda/runtime/communicator.h"

namespace stretto::gpu {

// The base class of tl/cuda's tasks. Post enqueues the work on a stream, and the request completes
// when that work does, or at once under stream capture.
class KernelTask : public Task {
 public:
  // A local call has no communicator.
  KernelTask(Team& team, Call& call, Device& device, GpuCommunicator* comm = nullptr)
      : KernelTask(team, call, device, comm, device.launcher().events()) {}
  KernelTask(Team& team, Call& call, GpuCommunicator& comm)
      : KernelTask(team, call, comm.device(), &comm) {}
  ~KernelTask() override;

  bool close() noexcept override;
  void list_awaited(std::vector<Rank>& ranks) const override;
  bool follows_stream() const override { return true; }
  bool runs_on_device() const override { return true; }
  // Whether the task's work on the stream has completed.
  bool has_ended();

 protected:
  KernelTask(Team& team, Call& call, Device& device, GpuCommunicator* comm, EventPool& events);

  // An override must call either `launch` or `record_completion`.
  virtual void enqueue() = 0;
  // Throws what the kernel reported about this request alone.
  virtual void check_report() const {}

  template <class Params>
  void launch(Kernel<Params> kernel, const Params& params, const LaunchShape& shape) {
    launch(kernel.function, &params, shape);
  }

  // For a kernel that begins with a KernelContext, or waits for the previous kernel itself.
  template <class Params>
  void launch_early(Kernel<Params> kernel, const Params& params, LaunchShape shape) {
    shape.starts_early = comm_->may_start_early();
    launch(kernel, params, shape);
  }

  // Defers the release of GPU memory until this task's work has completed. Call before enqueueing.
  void hold_releases();
  // Keeps `resource` alive for a graph that is being captured.
  void keep_for_graph(std::shared_ptr<const void> resource) const;
  // Makes the request complete after the work now on `stream`, unless the stream is being captured.
  void record_completion(cudaStream_t stream);
  // The id that the kernel writes to the completion counter. It is zero under capture.
  std::uint64_t take_completion_id() {
    return completion_id_ = is_captured() ? 0 : comm_->take_completion_id();
  }
  // The call-history hash up to this call. It is zero once this rank has captured a call, since one
  // rank's replay may match another's post, and only the post is counted.
  std::uint32_t comparable_history_hash() const {
    return team().has_captured() ? 0 : history_hash();
  }

  cudaStream_t stream() const;
  bool is_captured() const;
  Device& device() const { return device_; }
  GpuCommunicator& comm() const { return *comm_; }

 private:
  Steps run() final;
  void note_capture() const;
  void poll();
  void drop_hold();
  void launch(const void* kernel, const void* params, LaunchShape shape);

  Device& device_;
  GpuCommunicator* comm_;
  EventPool& events_;
  Event done_;
  std::optional<ReleaseQueue::Hold> hold_;
  PendingKernel pending_{*this};
  bool is_listed_ = false;  // In the communicator's pending kernels.
  bool running_ = false;
  std::uint64_t completion_id_ = 0;
  std::uint32_t polls_ = 0;
  cudaError_t outcome_ = cudaSuccess;
};

// The task factories. Call them with the device's context entered.
std::unique_ptr<Task> make_packets(Team& team, Call& call, GpuCommunicator& comm, bool two_shots);
std::unique_ptr<Task> make_bulk(Team& team, Call& call, GpuCommunicator& comm, bool two_shots);
std::unique_ptr<Task> make_copy_engine(Team& team, Call& call, GpuCommunicator& comm);
std::unique_ptr<Task> make_send_recv(Team& team, Call& call, GpuCommunicator& comm);
std::unique_ptr<Task> make_ep_count(Team& team, Call& call, Device& device);
std::unique_ptr<Task> make_ep_plan(Team& team, Call& call, GpuCommunicator& comm, bool low_latency);
std::unique_ptr<Task> make_ep_dispatch(Team& team, Call& call, GpuCommunicator& comm,
                                       bool low_latency);
std::unique_ptr<Task> make_ep_combine(Team& team, Call& call, GpuCommunicator& comm);

}  // namespace stretto::gpu
