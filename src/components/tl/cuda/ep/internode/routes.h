#pragma once

#include <variant>

#include "components/tl/cuda/ep/internode/communicator.h"
#include "components/tl/cuda/ep/routes.h"

namespace stretto::gpu {

// The device memory of a handle whose team spans nodes. The base class's route table has only the
// routes within this node.
class InternodeRoutes final : public DeviceRoutes {
 public:
  InternodeRoutes(InternodeCommunicator& internode_comm, const ep::Handle& handle)
      : DeviceRoutes(internode_comm.comm(), handle),
        internode_comm_(internode_comm),
        send_queues_(internode_comm.network().relay_map().send_queues()),
        slots_(handle.plan.routing.num_tokens * handle.plan.routing.top_k),
        offsets_(send_queues_ * (handle.plan.routing.num_tokens + 1)),
        state_(reinterpret_cast<InternodeState*>(take_memory(
            sizeof(InternodeState) + slots_ * sizeof(Route) + offsets_ * sizeof(QueueOffset) +
            send_queues_ * round_lengths * sizeof(std::uint32_t)))) {}

  void describe(stretto_ep_handle_info_t& info) const override {
    DeviceRoutes::describe(info);
    if (comm_.failure()) {
      return;
    }
    info.workspace_bytes += internode_comm_.network().queue_bytes();
    if (has_moved_rows) {
      InternodeState copy{};
      read(bytes_of(copy), state());
      info.remote_bytes += copy.remote_bytes;
      info.network_bytes = copy.network_bytes;
    }
  }

  InternodeState* state() const { return state_; }
  Route* all_routes() const override { return reinterpret_cast<Route*>(state() + 1); }
  QueueOffset* offsets() const { return reinterpret_cast<QueueOffset*>(all_routes() + slots_); }
  std::uint32_t* max_pairs() const {
    return reinterpret_cast<std::uint32_t*>(offsets() + offsets_);
  }

  // The parameters that a SEND leaves for its RECEIVE to launch with.
  std::variant<InternodeParams<DispatchParams>, InternodeParams<CombineParams>> recv_phase_params;

 private:
  InternodeCommunicator& internode_comm_;
  std::size_t send_queues_;
  std::size_t slots_;
  std::size_t offsets_;
  InternodeState* state_;
};

}  // namespace stretto::gpu
