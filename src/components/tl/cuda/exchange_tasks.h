// The two calls that move rows along a handle's routes on one node: dispatch and combine.
#pragma once

#include "components/tl/cuda/kernel_task.h"
#include "components/tl/cuda/kernels/combine.h"
#include "components/tl/cuda/kernels/dispatch.h"
#include "components/tl/cuda/routes.h"

namespace stretto::gpu {

class ExchangeTask : public KernelTask {
 public:
  bool close() noexcept final;

 protected:
  ExchangeTask(Team& team, Call& call, Binding& binding, stretto_ep_phase_t phase);

  // A whole call, or a SEND. `exchange_` is complete by then.
  virtual void enqueue_exchange(DeviceRoutes& routes, LaunchShape shape) = 0;
  virtual void enqueue_receive(DeviceRoutes& routes);

  // For an array with an entry for each of this rank's tokens.
  void require_reachable(const void* pointer, std::string_view name) const;
  // Call it once the window is laid out.
  Cut cut_rows(std::uint32_t row_bytes, std::uint32_t granule, std::uint32_t most_bytes) const;

  const ep::Handle& handle_ = ep::details_of<ep::HandleCall>(call()).handle;
  const stretto_ep_plan_args_t& plan_ = handle_.plan;
  const std::uint32_t tokens_ = plan_.routing.num_tokens;
  const std::uint32_t top_k_ = plan_.routing.top_k;
  ExchangeParams exchange_;

 private:
  void enqueue() final;

  stretto_ep_phase_t phase_;
};

class DispatchTask : public ExchangeTask {
 public:
  DispatchTask(Team& team, Call& call, Binding& binding, bool low_latency = false);

 protected:
  static Kernel<DispatchParams> kernel() { return dispatch_kernel(); }
  DispatchParams params() const;

  const ep::DispatchCall& details_ = ep::details_of<ep::DispatchCall>(call());
  const stretto_ep_dispatch_args_t& args_ = details_.args;

 private:
  void check_buffers() const;
  void enqueue_exchange(DeviceRoutes& routes, LaunchShape shape) override;

  DispatchPort port_{};
  bool may_start_early_;
};

class CombineTask : public ExchangeTask {
 public:
  CombineTask(Team& team, Call& call, Binding& binding);

 protected:
  static Kernel<CombineParams> kernel() { return combine_kernel(); }
  CombineParams params() const;

  const ep::CombineCall& details_ = ep::details_of<ep::CombineCall>(call());
  const stretto_ep_combine_args_t& args_ = details_.args;

 private:
  void check_buffers() const;
  void enqueue_exchange(DeviceRoutes& routes, LaunchShape shape) override;

  CombinePort port_{};
};

}  // namespace stretto::gpu
