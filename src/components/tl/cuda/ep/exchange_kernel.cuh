#pragma once

#include "components/tl/cuda/device/copy_kernel.cuh"
#include "components/tl/cuda/ep/slot.cuh"
#include "ep/routing.h"

namespace stretto::gpu {

// The base class of all dispatch and combine kernels. A warp has a lane for each top-k slot.
template <class PeerArgs>
class ExchangeKernel : protected CopyKernel<PeerArgs> {
 protected:
  __device__ explicit ExchangeKernel(const ExchangeParams& exchange)
      : CopyKernel<PeerArgs>(exchange.dev_comm), exchange_(exchange), table_(exchange.table) {}

  // With exact sizing, only the plan's result shows that buffers are needed.
  __device__ void check_plan() {
    this->ctx_.set_plan_id(as_volatile(*table_.plan_id));
    if (exchange_.lacks_buffers && *table_.rows != 0) [[unlikely]] {
      this->ctx_.fail(Cause::no_buffer, this->dev_comm_.rank);
    }
  }

  __device__ bool has_slot() const { return lane() < table_.top_k; }

  // Waits for a plan that the kernel overlaps. If that fails, the route has no expert.
  __device__ Route await_route(const Route* written) {
    Route route{};
    this->ctx_.await_peer(this->dev_comm_.rank, [&] {
      route = std::bit_cast<Route>(ptx::load_local(written));
      return route.expert != Route::unsorted;
    });
    return route;
  }

  // This lane's slot of any rank's token, with a weight of 1.
  __device__ Slot team_slot(const TeamRouteTable& team_table, Rank source_rank,
                            std::uint32_t token) {
    const std::uint32_t first = (source_rank * team_table.max_tokens + token) * table_.top_k;
    const Route route =
        has_slot() ? await_route(&team_table.routes[first + lane()]) : Route{ep::no_expert, 0};
    const bool live = route.expert >= 0;
    const Rank rank =
        live ? static_cast<std::uint32_t>(route.expert) / table_.experts_per_rank : max_ranks;
    const bool leads = first_of(lanes_sharing(rank)) == lane() && live;
    return {{route.expert, route.row, 1}, rank, live, leads, table_.by_rank ? leads : live, live};
  }

  const ExchangeParams& exchange_;
  const RouteTable& table_;
};

}  // namespace stretto::gpu
