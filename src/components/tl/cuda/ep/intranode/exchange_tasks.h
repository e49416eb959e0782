// The intranode dispatch and combine tasks.
#pragma once

#include "components/tl/cuda/ep/combine_params.h"
#include "components/tl/cuda/ep/dispatch_params.h"
#include "components/tl/cuda/ep/routes.h"
#include "components/tl/cuda/runtime/kernel_task.h"

namespace stretto::gpu {

// The base class of the tasks that move rows along a handle's routes. It tracks the SEND and
// RECEIVE phases of a split call.
class ExchangeTask : public KernelTask {
 public:
  bool close() noexcept final;

 protected:
  ExchangeTask(Team& team, Call& call, GpuCommunicator& comm, stretto_ep_phase_t phase);

  // Enqueues a whole call, or a SEND. `exchange_` is complete by then.
  virtual void enqueue_exchange(DeviceRoutes& routes, LaunchShape shape) = 0;
  virtual void enqueue_receive(DeviceRoutes& routes);

  // For an array with an entry for each of this rank's tokens.
  void require_device_accessible(const void* pointer, std::string_view name) const;
  // Call it once the window is laid out.
  RowSplit split_rows(std::uint32_t row_bytes, std::uint32_t granule, std::uint32_t min_bytes,
                      std::uint32_t max_bytes) const;
  bool prefers_direct(std::uint64_t row_bytes) const;
  // Call it for each launch. It sets `exchange_.completion_id`.
  template <class PeerArgs>
  Handshake<PeerArgs> make_handshake(const PeerArgs& args);

  const ep::Handle& handle_ = ep::details_of<ep::HandleCall>(call()).handle;
  const stretto_ep_plan_args_t& plan_ = handle_.plan;
  const std::uint32_t tokens_ = plan_.routing.num_tokens;
  const std::uint32_t top_k_ = plan_.routing.top_k;
  ExchangeParams exchange_;

 private:
  void enqueue() final;

  stretto_ep_phase_t phase_;
};

// Sends each token's row to the ranks of its experts.
class DispatchTask : public ExchangeTask {
 public:
  DispatchTask(Team& team, Call& call, GpuCommunicator& comm, bool low_latency = false);

 protected:
  static Kernel<DispatchParams> kernel() { return dispatch_kernel(); }
  DispatchParams params(const Grouping& nodes);
  DispatchParams params(const Grouping& nodes, const Handshake<DispatchPeerArgs>& handshake) const;
  void enqueue_exchange(DeviceRoutes& routes, LaunchShape shape) override;
  // Whether the next launch may start before the handle's plan has ended.
  bool overlaps_plan() const;

  const ep::DispatchCall& details_ = ep::details_of<ep::DispatchCall>(call());
  const stretto_ep_dispatch_args_t& args_ = details_.args;
  DispatchPeerArgs peer_args_{};

 private:
  void check_buffers() const;

  bool may_overlap_plan_;
};

// Sums the experts' rows of each token on its source rank.
class CombineTask : public ExchangeTask {
 public:
  CombineTask(Team& team, Call& call, GpuCommunicator& comm);

 protected:
  static Kernel<CombineParams> kernel() { return combine_kernel(); }
  CombineParams params();
  CombineParams params(const Handshake<CombinePeerArgs>& handshake) const;
  void enqueue_exchange(DeviceRoutes& routes, LaunchShape shape) override;

  const ep::CombineCall& details_ = ep::details_of<ep::CombineCall>(call());
  const stretto_ep_combine_args_t& args_ = details_.args;
  CombinePeerArgs peer_args_{};

 private:
  void check_buffers() const;
};

}  // namespace stretto::gpu
