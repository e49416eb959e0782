#pragma once

#include "components/tl/cuda/binding.h"
#include "core/staging/release_queue.h"
#include "core/task.h"

namespace stretto::gpu {

// A call that is one kernel. Post enqueues it, and the request ends with it; under stream capture,
// at once.
class KernelTask : public Task {
 public:
  // A local call has no binding.
  KernelTask(Team& team, Call& call, Device& device, Binding* binding = nullptr)
      : KernelTask(team, call, device, binding, device.launcher().events()) {}
  KernelTask(Team& team, Call& call, Binding& binding)
      : KernelTask(team, call, binding.device(), &binding) {}
  ~KernelTask() override;

  bool close() noexcept override;
  void list_awaited(std::vector<Rank>& ranks) const override;
  bool follows_stream() const override { return true; }
  bool runs_on_device() const override { return true; }
  // Whether its work has left the stream.
  bool has_ended();

 protected:
  KernelTask(Team& team, Call& call, Device& device, Binding* binding, EventPool& events);

  // Calls `launch`, or else `await_stream`.
  virtual void enqueue() = 0;
  // Throws what the kernel reported about this request alone.
  virtual void check_report() const {}

  template <class Params>
  void launch(Kernel<Params> kernel, const Params& params, const LaunchShape& shape) {
    launch(kernel.function, &params, shape);
  }

  // Comes before anything is enqueued, and lasts until that has ended.
  void hold_releases();
  // Has a graph that is being captured keep `resource`.
  void keep_for_graph(std::shared_ptr<const void> resource) const;
  // Makes the request end with all that is now on `stream`, unless that is being captured.
  void await_stream(cudaStream_t stream);
  // For a kernel that announces its own end. Zero under capture.
  std::uint64_t take_ticket() { return ticket_ = is_captured() ? 0 : binding_->take_ticket(); }
  // A hash of the team's calls up to this one. Zero once this rank has captured any, since one
  // rank's replay may meet another's post, and only the post is counted.
  std::uint32_t comparable_history_hash() const {
    return team().has_captured() ? 0 : history_hash();
  }

  cudaStream_t stream() const;
  bool is_captured() const;
  Device& device() const { return device_; }
  Binding& binding() const { return *binding_; }

 private:
  Steps run() final;
  void note_capture() const;
  void poll();
  void lift_hold();
  void launch(const void* kernel, const void* params, const LaunchShape& shape);

  Device& device_;
  Binding* binding_;
  EventPool& events_;
  Event done_;
  std::optional<ReleaseQueue::Hold> hold_;
  OpenKernel open_{*this};
  bool is_listed_ = false;  // Among the binding's open kernels.
  bool running_ = false;
  std::uint64_t ticket_ = 0;
  std::uint32_t polls_ = 0;
  cudaError_t outcome_ = cudaSuccess;
};

// One maker for each file of tasks. They run with the device's context entered.
std::unique_ptr<Task> make_one_shot(Team& team, Call& call, Binding& binding);
std::unique_ptr<Task> make_bulk(Team& team, Call& call, Binding& binding, bool two_shots);
std::unique_ptr<Task> make_copy_engine(Team& team, Call& call, Binding& binding);
std::unique_ptr<Task> make_message(Team& team, Call& call, Binding& binding);
std::unique_ptr<Task> make_count(Team& team, Call& call, Device& device);
std::unique_ptr<Task> make_plan(Team& team, Call& call, Binding& binding, bool low_latency);
std::unique_ptr<Task> make_dispatch(Team& team, Call& call, Binding& binding, bool low_latency);
std::unique_ptr<Task> make_combine(Team& team, Call& call, Binding& binding);

}  // namespace stretto::gpu
