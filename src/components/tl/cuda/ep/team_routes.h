// The host's side of a handle that has the routes of all ranks' tokens.
#pragma once

#include "components/tl/cuda/ep/routes.h"

namespace stretto::gpu {

// The slots of all ranks, each padded to `max_tokens`.
std::uint64_t slots_in_team(const ep::Handle& handle);

// The plan that sorts those as one array. It leaves the send counts to a kernel of their own.
stretto_ep_plan_args_t plan_of_team(const ep::Handle& handle);
bool has_send_counts(const stretto_ep_plan_args_t& plan);

// A handle's memory, with room for those routes.
class TeamRoutes : public DeviceRoutes {
 public:
  TeamRoutes(GpuCommunicator& comm, const ep::Handle& handle);

  const TeamRouteTable& team_table() const { return team_table_; }

 private:
  TeamRouteTable team_table_{};
};

}  // namespace stretto::gpu
