#include "components/tl/cuda/ep/team_routes.h"

namespace stretto::gpu {

std::uint64_t slots_in_team(const ep::Handle& handle) {
  return handle.team.size() * handle.plan.max_tokens * handle.plan.routing.top_k;
}

stretto_ep_plan_args_t plan_of_team(const ep::Handle& handle) {
  stretto_ep_plan_args_t plan = handle.plan;
  plan.send_counts = {};
  plan.routing.num_tokens = handle.team.size() * plan.max_tokens;
  return plan;
}

bool has_send_counts(const stretto_ep_plan_args_t& plan) {
  const stretto_ep_send_counts_t& counts = plan.send_counts;
  return counts.tokens_per_rank != nullptr || counts.tokens_per_node != nullptr ||
         counts.tokens_per_expert != nullptr || counts.token_in_rank != nullptr;
}

// `most_tokens` takes the place of one more route.
TeamRoutes::TeamRoutes(GpuCommunicator& comm, const ep::Handle& handle)
    : DeviceRoutes(comm, handle, slots_in_team(handle) + 1) {
  const std::uint64_t slots = slots_in_team(handle);
  Route* routes = table_.routes;
  team_table_ = {routes, reinterpret_cast<std::uint32_t*>(routes + slots),
                 static_cast<std::uint32_t>(handle.plan.max_tokens)};
  table_.routes = routes + slots / handle.team.size() * handle.team.rank();
}

}  // namespace stretto::gpu
