// The intranode tasks that read topk_idx: count and plan.
#pragma once

#include "components/tl/cuda/ep/routes.h"
#include "components/tl/cuda/runtime/kernel_task.h"

namespace stretto::gpu {

// The parameters and the grid of a kernel that sorts slots.
struct PlanLaunch {
  PlanParams params;
  LaunchShape shape;
};

// A single block needs no grid barrier, and leaves the other SMs to a dispatch that follows.
PlanLaunch plan_launch(const stretto_ep_plan_args_t& plan, const DeviceRoutes& routes,
                       const GpuCommunicator& comm, const Call& call, const Team& team,
                       bool in_one_block);

// Counts this rank's tokens for each expert and rank, without communication.
class CountTask : public KernelTask {
 public:
  CountTask(Team& team, Call& call, Device& device);

 protected:
  virtual void enqueue_count(const CountParams& params, const LaunchShape& shape);

 private:
  void enqueue() final;
  void check_report() const final;
  PlanReport* report() const { return reinterpret_cast<PlanReport*>(report_.get()); }

  const stretto_ep_count_args_t& args_ = ep::details_of<ep::CountCall>(call()).args;
  DeviceMemory::Allocation report_ = device().take_pinned(sizeof(PlanReport));
};

// Returns the handle of a plan call. Fails unless a GPU can run that plan.
const ep::Handle& checked_handle(const Call& call, const Device& device);

// Exchanges counts with all ranks, and builds a handle's route table.
class PlanTask : public KernelTask {
 public:
  PlanTask(Team& team, Call& call, GpuCommunicator& comm, bool low_latency,
           std::unique_ptr<DeviceRoutes> routes);

 protected:
  virtual void enqueue_plan(const PlanParams& params, LaunchShape shape);
  // For a plan whose own kernel does not write them.
  void enqueue_send_counts(bool is_last);

  ep::Handle& handle_ = ep::details_of<ep::HandleCall>(call()).handle;

 private:
  void enqueue() final;
  void check_report() const override;

  std::unique_ptr<DeviceRoutes> unposted_;  // The handle takes them at the first post.
  DeviceRoutes& routes_;
  bool low_latency_;
};

}  // namespace stretto::gpu
