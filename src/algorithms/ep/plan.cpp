#include "algorithms/ep/algorithms.h"
#include "algorithms/ep/relays.h"
#include "algorithms/ep/routes.h"
#include "algorithms/patterns/ranks.h"
#include "component/team.h"
#include "ep/plan_errors.h"

namespace stretto::ep {
namespace {

// A checked copy of this rank's topk_idx, in which an illegal index is read as no expert.
class TopkIndices {
 public:
  TopkIndices(const stretto_ep_routing_t& routing, Rank ranks)
      : routing_(routing),
        placement_(routing.num_experts, ranks),
        experts_(routing.num_tokens * routing.top_k) {
    for (std::size_t slot = 0; slot < experts_.size(); ++slot) {
      const std::int64_t index = index_at(routing, slot);
      experts_[slot] =
          placement_.names_expert(index) ? static_cast<std::int32_t>(index) : no_expert;
      if (!placement_.is_legal(index) && !first_illegal_) {
        first_illegal_ = {slot, index};
      }
    }
  }

  bool legal() const { return !first_illegal_; }

  void require_legal() const {
    if (first_illegal_) {
      const auto [slot, index] = *first_illegal_;
      throw RequestError(
          UCC_ERR_INVALID_PARAM,
          fmt::format("topk_idx[{}][{}] is {}, but must be -1 to {}", slot / routing_.top_k,
                      slot % routing_.top_k, index, routing_.num_experts - 1));
    }
  }

  // `first_hop` maps the rank of an expert to the peer that its tokens are sent to first.
  template <class FirstHop>
  TokenList list(Rank ranks, FirstHop first_hop) const {
    return {experts_.span(), routing_.top_k, ranks,
            [&](std::int32_t expert) { return first_hop(placement_.rank_of(expert)); }};
  }

  void write(const stretto_ep_send_counts_t& counts, const Team& team) const {
    const auto rank_of = [&](std::int32_t expert) { return placement_.rank_of(expert); };
    const auto node_of = [&](std::int32_t expert) {
      return team.nodes().group_of(rank_of(expert));
    };
    count_tokens(counts.tokens_per_rank, team.size(), rank_of);
    count_tokens(counts.tokens_per_node, team.nodes().count(), node_of);
    if (counts.tokens_per_expert != nullptr) {
      std::fill_n(counts.tokens_per_expert, routing_.num_experts, 0);
      for (const std::int32_t expert : experts_.span()) {
        if (expert != no_expert) {
          ++counts.tokens_per_expert[expert];
        }
      }
    }
    if (counts.token_in_rank != nullptr) {
      std::fill_n(counts.token_in_rank, routing_.num_tokens * team.size(), 0);
      for_each_destination(experts_.span(), routing_.top_k, team.size(), rank_of,
                           [&](Rank rank, std::size_t token) {
                             counts.token_in_rank[token * team.size() + rank] = 1;
                           });
    }
  }

 private:
  template <class TargetOf>
  void count_tokens(std::int32_t* counts, Rank targets, TargetOf target_of) const {
    if (counts != nullptr) {
      std::fill_n(counts, targets, 0);
      for_each_destination(experts_.span(), routing_.top_k, targets, target_of,
                           [&](Rank target, std::size_t /*token*/) { ++counts[target]; });
    }
  }

  const stretto_ep_routing_t& routing_;
  ExpertPlacement placement_;
  PooledArray<std::int32_t> experts_;
  std::optional<std::pair<std::size_t, std::int64_t>> first_illegal_;
};

// Calls `visit(entry, slot, local_expert)` for each incoming slot whose expert is here.
template <class Visit>
void for_each_local_slot(const HostRoutes& routes, Visit visit) {
  for (std::size_t entry = 0; entry < routes.incoming.size(); ++entry) {
    const std::span<const std::int32_t> experts = routes.incoming.experts(entry);
    for (std::uint32_t slot = 0; slot < routes.top_k; ++slot) {
      if (routes.is_on(routes.rank, experts[slot])) {
        visit(entry, slot, routes.placement.local(experts[slot]));
      }
    }
  }
}

void size_groups(HostRoutes& routes) {
  const std::span<RowGroup> groups = routes.groups.span();
  std::fill(groups.begin(), groups.end(), RowGroup{});
  for_each_local_slot(
      routes, [&](std::size_t, std::uint32_t, std::uint32_t local) { ++groups[local].end; });

  stretto_ep_handle_info_t& report = routes.report;
  if (routes.by_rank()) {
    report.num_rows = routes.incoming.size();
    report.dropped_rows = RecvLayout::excess(report.num_rows, routes.recv_layout.limit());
    return;
  }
  report.num_rows = report.dropped_rows = 0;
  for (RowGroup& group : groups) {
    group = routes.recv_layout.group(report.num_rows, group.end);
    report.num_rows = group.next;
    report.dropped_rows += group.dropped;
  }
}

void assign_rows(HostRoutes& routes) {
  routes.rows = PooledArray<std::int64_t>(routes.incoming.size() * routes.top_k);
  std::fill_n(routes.rows.data(), routes.rows.size(), no_row);
  const PooledArray<std::uint64_t> filled(routes.groups.size());
  std::fill_n(filled.data(), filled.size(), 0);
  for_each_local_slot(routes, [&](std::size_t entry, std::uint32_t slot, std::uint32_t local) {
    const RowGroup& group = routes.groups[local];
    const std::uint64_t row = routes.by_rank() ? entry : group.first + filled[local]++;
    if (row < (routes.by_rank() ? routes.recv_layout.limit() : group.limit)) {
      routes.rows[entry * routes.top_k + slot] = static_cast<std::int64_t>(row);
    }
  });
}

void write_receive_counts(const stretto_ep_plan_args_t& args, const HostRoutes& routes) {
  for (Rank peer = 0; args.tokens_per_source != nullptr && peer < routes.incoming.peers(); ++peer) {
    args.tokens_per_source[peer] = static_cast<std::int32_t>(routes.incoming.entries(peer).size());
  }
  for (std::size_t local = 0; local < routes.groups.size(); ++local) {
    const RowGroup& group = routes.groups[local];
    const auto rows = static_cast<std::int64_t>(group.end - group.first);
    if (args.rows_per_expert != nullptr) {
      args.rows_per_expert[local] = static_cast<std::int32_t>(rows);
    }
    if (args.expert_load != nullptr) {
      args.expert_load[local] += rows;
    }
    if (args.expert_offsets != nullptr) {
      args.expert_offsets[local] = static_cast<std::int64_t>(group.first);
      args.expert_offsets[local + 1] = static_cast<std::int64_t>(group.next);
    }
  }
}

// The errors of one rank's plan. All ranks learn them, since their tokens may be among those left
// out.
struct PlanOutcome {
  bool has_bad_index;
  bool overflows;
};

Steps share_outcomes(Channel& channel, std::span<PlanOutcome> outcomes) {
  for (const Rank peer : OtherRanks(channel.rank(), channel.size())) {
    outcomes[peer] = {};
    channel.receive(peer, bytes_of(outcomes[peer]));
    channel.send(peer, bytes_of(outcomes[channel.rank()]));
  }
  co_await channel.wait();
}

void report_outcomes(HostRoutes& routes, const TopkIndices& indices,
                     std::span<const PlanOutcome> outcomes, const Team& team) {
  const auto bad = std::ranges::find_if(outcomes, &PlanOutcome::has_bad_index);
  const auto full = std::ranges::find_if(outcomes, &PlanOutcome::overflows);
  routes.report.status = bad != outcomes.end()    ? UCC_ERR_INVALID_PARAM
                         : full != outcomes.end() ? UCC_ERR_NO_RESOURCE
                                                  : UCC_OK;
  indices.require_legal();
  if (bad != outcomes.end()) {
    throw bad_index_on(team.describe(bad - outcomes.begin()));
  }
  if (full != outcomes.end()) {
    throw overflow_on(team.describe(full - outcomes.begin()));
  }
}

Steps plan(Channel& channel, const Call& call, bool relayed) {
  Handle& handle = details_of<HandleCall>(call).handle;
  if (handle.routes == nullptr) {
    handle.routes = std::make_unique<HostRoutes>(handle.plan, call.group);
  }
  HostRoutes& routes = HostRoutes::of(handle);
  const HandleTurn turn(routes);
  co_await turn.comes();
  skip_masked_ranks(channel, handle);
  routes.enter(Op::plan, STRETTO_EP_PHASE_BOTH);
  routes.report.status = UCC_INPROGRESS;
  routes.team_key = channel.team().key();

  const TopkIndices indices(handle.plan.routing, channel.size());
  indices.write(handle.plan.send_counts, channel.team());
  routes.outgoing = indices.list(channel.size(), [](Rank owner) { return owner; });
  co_await routes.outgoing.exchange(channel, routes.incoming);
  if (relayed && may_relay(handle)) {
    const Relays relays(channel.team().nodes());
    routes.to_relays = indices.list(
        channel.size(), [&](Rank owner) { return relays.first_hop(routes.rank, owner); });
    co_await routes.to_relays.exchange(channel, routes.as_relay);
  }
  routes.token_bound = std::max({routes.outgoing.token_bound(), routes.incoming.token_bound(),
                                 routes.as_relay.token_bound()});

  size_groups(routes);
  assign_rows(routes);
  write_receive_counts(handle.plan, routes);
  const auto outcomes = channel.scratch_array<PlanOutcome>(channel.size());
  outcomes[channel.rank()] = {!indices.legal(),
                              routes.report.dropped_rows != 0 && handle.plan.drop_overflow == 0};
  co_await share_outcomes(channel, outcomes);
  report_outcomes(routes, indices, outcomes, channel.team());
}

}  // namespace

Steps count(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  const stretto_ep_count_args_t& args = details_of<CountCall>(call).args;
  const TopkIndices indices(args.routing, channel.size());
  indices.write(args.send_counts, channel.team());
  indices.require_legal();
  co_return;
}

Steps plan_direct(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  return plan(channel, call, false);
}

Steps plan_relayed(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  return plan(channel, call, true);
}

}  // namespace stretto::ep
