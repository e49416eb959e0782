#include "algorithms/ep/routes.h"

#include "component/team.h"

namespace stretto::ep {

HostRoutes::HostRoutes(const stretto_ep_plan_args_t& plan, const Group& group)
    : rank(group.rank),
      top_k(plan.routing.top_k),
      placement(plan.routing.num_experts, group.size),
      recv_layout(recv_layout_of(plan, group.size)),
      groups(placement.per_rank) {
  std::fill_n(groups.data(), groups.size(), RowGroup{});
}

HostRoutes& HostRoutes::of(const Handle& handle) {
  if (handle.routes == nullptr) {
    throw RunRefused(UCC_ERR_INVALID_PARAM, "the handle's plan has not been posted");
  }
  return static_cast<HostRoutes&>(*handle.routes);
}

void HostRoutes::describe(stretto_ep_handle_info_t& info) const {
  info.status = report.status;
  info.num_rows = report.num_rows;
  info.dropped_rows = report.dropped_rows;
  info.remote_bytes = report.remote_bytes;
  info.network_bytes = report.network_bytes;
  info.workspace_bytes = outgoing.footprint() + incoming.footprint() + to_relays.footprint() +
                         as_relay.footprint() + rows.span().size_bytes() +
                         groups.span().size_bytes();
  for (std::size_t local = 0; info.rows_per_expert != nullptr && local < groups.size(); ++local) {
    info.rows_per_expert[local] =
        static_cast<std::int32_t>(groups[local].end - groups[local].first);
  }
}

bool HostRoutes::enter(Op op, stretto_ep_phase_t phase) {
  if (phase == STRETTO_EP_PHASE_RECEIVE) {
    if (open_call != op) {
      throw RunRefused(UCC_ERR_INVALID_PARAM,
                       fmt::format("the handle has no {} whose SEND is open", name_of(op)));
    }
    open_call.reset();
    return false;
  }
  if (open_call) {
    throw RunRefused(UCC_ERR_INVALID_PARAM,
                     fmt::format("the handle's {} still needs its RECEIVE", name_of(*open_call)));
  }
  if (phase == STRETTO_EP_PHASE_SEND) {
    open_call = op;
  }
  return true;
}

void HostRoutes::require_rows(const void* buffer, const char* name) const {
  require(buffer != nullptr || report.num_rows == 0, "{} is NULL, but must hold {} rows", name,
          report.num_rows);
}

void HostRoutes::require_current(const Team& team) const {
  if (team_key != team.key()) {
    throw RunRefused(UCC_ERR_INVALID_PARAM,
                     "the team has taken ranks back since the handle's plan: plan again");
  }
}

void HostRoutes::record_traffic(const Team& team, const TokenList& hops, const RowFormat& format) {
  report.remote_bytes = report.network_bytes = 0;
  for (Rank peer = 0; peer < team.size(); ++peer) {
    if (peer == rank || team.has_lost(peer)) {
      continue;
    }
    report.remote_bytes += outgoing.entries(peer).size() * format.payload_bytes();
    if (team.nodes().group_of(peer) != team.nodes().group_of(rank)) {
      report.network_bytes += hops.entries(peer).size() * format.payload_bytes();
    }
  }
}

}  // namespace stretto::ep
