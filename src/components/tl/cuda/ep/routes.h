#pragma once

#include "components/tl/cuda/ep/plan_params.h"
#include "components/tl/cuda/runtime/communicator.h"
#include "ep/handle.h"

namespace stretto::gpu {

// The memory of one expert-parallel handle: its route table on the device, and its plan's report on
// the host.
class DeviceRoutes : public ep::Routes {
 public:
  DeviceRoutes(GpuCommunicator& comm, const ep::Handle& handle);

  // Fails unless the handle's plan has been posted.
  static DeviceRoutes& of(const ep::Handle& handle);

  void describe(stretto_ep_handle_info_t& info) const override;
  // The error of the latest plan, if any.
  std::optional<RequestError> plan_error() const;

  const RouteTable& table() const { return table_; }
  // Those of all of this rank's slots, also if the table has only a node's.
  virtual Route* all_routes() const { return table_.routes; }
  PlanReport* report() const { return report_; }
  std::uint32_t blocks() const { return blocks_; }
  // All memory that its kernels use.
  std::shared_ptr<const void> memory() const { return memory_; }

  // Refuses a call unless the one that was sent and not yet received is `expected`.
  void require_pending(std::optional<Op> expected) const;

  bool has_moved_rows = false;     // A dispatch or combine has been posted.
  std::optional<Op> pending_call;  // It has been sent, and not yet received.
  std::uint64_t key_at_send = 0;   // The team's, which changes when ranks rejoin.

 protected:
  // With room for `slots` routes.
  DeviceRoutes(GpuCommunicator& comm, const ep::Handle& handle, std::uint64_t slots);

  std::byte* take_memory(std::size_t bytes);
  // Copies from the device, without waiting for any kernel.
  void read(Bytes to, const void* from) const;

  GpuCommunicator& comm_;
  RouteTable table_{};

 private:
  std::uint64_t read_remote_bytes() const;

  const ep::Handle& handle_;
  std::uint32_t blocks_;
  std::shared_ptr<std::vector<DeviceMemory::Allocation>> memory_;
  std::size_t memory_bytes_ = sizeof(PlanReport);
  PlanReport* report_;
};

// Returns nothing if `report` counts no illegal index.
std::optional<RequestError> index_error(const PlanReport& report,
                                        const stretto_ep_routing_t& routing);

}  // namespace stretto::gpu
