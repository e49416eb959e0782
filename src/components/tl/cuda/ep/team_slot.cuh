#pragma once

#include "components/tl/cuda/device/kernel_context.cuh"
#include "components/tl/cuda/ep/slot.cuh"
#include "ep/routing.h"

namespace stretto::gpu {

// This lane's slot of any rank's token, with a weight of 1. It waits for a plan that the kernel
// overlaps, and is empty if that fails.
__device__ inline Slot team_slot(KernelContext& ctx, const ExchangeParams& exchange,
                                 const TeamRouteTable& team_table, Rank source_rank,
                                 std::uint32_t token) {
  const RouteTable& table = exchange.table;
  const std::uint32_t first = (source_rank * team_table.max_tokens + token) * table.top_k;
  Route route{ep::no_expert, 0};
  if (lane() < table.top_k) {
    ctx.await_peer(exchange.dev_comm.rank, [&] {
      route = std::bit_cast<Route>(ptx::load_local(&team_table.routes[first + lane()]));
      return route.expert != Route::unsorted;
    });
  }
  const bool live = route.expert >= 0;
  const Rank rank =
      live ? static_cast<std::uint32_t>(route.expert) / table.experts_per_rank : max_ranks;
  const bool leads = first_of(lanes_sharing(rank)) == lane() && live;
  return {{route.expert, route.row, 1}, rank, live, leads, table.by_rank ? leads : live, live};
}

}  // namespace stretto::gpu
