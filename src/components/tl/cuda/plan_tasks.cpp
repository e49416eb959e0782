// The two calls that read topk_idx: count and plan.
#include <algorithm>

#include "components/tl/cuda/kernel_task.h"
#include "components/tl/cuda/routes.h"
#include "ep/routing.h"

namespace stretto::gpu {
namespace {

void check_routing(const stretto_ep_routing_t& routing, const stretto_ep_send_counts_t& counts,
                   const Device& device) {
  require(routing.num_experts <= most_experts, "num_experts is {}, but at most {} fit on a GPU",
          routing.num_experts, most_experts);
  if (routing.num_tokens != 0) {
    device.require_reachable(routing.topk_idx, "topk_idx");
    device.require_reachable(counts.token_in_rank, "token_in_rank");
  }
  device.require_reachable(counts.tokens_per_rank, "tokens_per_rank");
  device.require_reachable(counts.tokens_per_node, "tokens_per_node");
  device.require_reachable(counts.tokens_per_expert, "tokens_per_expert");
}

class CountTask : public KernelTask {
 public:
  using KernelTask::KernelTask;

 private:
  const stretto_ep_count_args_t& args() const { return ep::details_of<ep::CountCall>(call()).args; }
  PlanReport* report() const { return reinterpret_cast<PlanReport*>(report_.get()); }

  void enqueue() override {
    // A graph may outlive this task, so it gets no report.
    const CountParams params{{args().routing, team().size(), plan_warps},
                             args().send_counts,
                             is_captured() ? nullptr : report()};
    const std::uint32_t tally_bytes = params.routing.index.size() * sizeof(std::uint32_t);
    launch(count_kernel(), params, {1, plan_threads, tally_bytes});
  }

  void check_report() const override {
    if (const auto complaint = complaint_about_indices(*report(), args().routing)) {
      throw RequestError(*complaint);
    }
  }

  BlockCache::Block report_ = device().pinned_memory().take(sizeof(PlanReport));
};

class PlanTask : public KernelTask {
 public:
  PlanTask(Team& team, Call& call, Binding& binding, bool low_latency)
      : KernelTask(team, call, binding),
        handle_(ep::details_of<ep::HandleCall>(this->call()).handle),
        unposted_(std::make_unique<DeviceRoutes>(binding, handle_)),
        routes_(*unposted_),
        low_latency_(low_latency) {}

 private:
  void enqueue() override {
    routes_.require_open(std::nullopt);
    if (handle_.plan.capacity == 0 && is_captured()) {
      throw RequestError(UCC_ERR_INVALID_PARAM,
                         "a captured plan needs a capacity, since a replay may bring more rows");
    }
    if (unposted_) {
      routes_.number = binding().take_handle_number();
      handle_.routes = std::move(unposted_);
    }

    const RouteTable& table = routes_.table();
    const TallyIndex index{handle_.plan.routing.num_experts, team().size()};
    const std::uint32_t counters = index.size();
    const std::uint32_t buckets = table.by_rank ? index.ranks : index.experts;
    const std::uint32_t told =
        experts_told(index, table.experts_per_rank, table.by_rank) + index.ranks;
    std::uint32_t warps = plan_warps;
    while (plan_static_shared_bytes + plan_shared_bytes(counters, buckets, warps) >
           device().shared_bytes()) {
      --warps;
    }
    const PlanParams params{.fabric = binding().fabric_for(call()),
                            .offer = binding().arenas().offer(PlanPort{handle_.plan.capacity}),
                            .table = table,
                            .routing = {handle_.plan.routing, team().size(), blocks() * warps},
                            .plan = handle_.plan,
                            .report = routes_.report(),
                            .sorting_warps = warps,
                            .mover_warps_in_grid = routes_.blocks() * mover_warps,
                            .packets_per_peer = Divisor(pieces_in(told, 2))};
    launch(plan_kernel(table.by_rank, blocks() == 1), params,
           {blocks(), plan_threads, plan_shared_bytes(counters, buckets, warps),
            /*makes_way=*/blocks() == 1});
  }

  // One block needs no barrier among blocks, and leaves the other SMs to a dispatch that follows.
  std::uint32_t blocks() const {
    const stretto_ep_routing_t& routing = handle_.plan.routing;
    const std::uint64_t filled = routing.num_tokens * routing.top_k / plan_threads;
    return low_latency_
               ? 1
               : std::clamp<std::uint64_t>(filled, 1, std::min(routes_.blocks(), most_plan_blocks));
  }

  void check_report() const override {
    if (const auto complaint = routes_.complaint()) {
      throw RequestError(*complaint);
    }
  }

  ep::Handle& handle_;
  std::unique_ptr<DeviceRoutes> unposted_;  // The handle takes them at the first post.
  DeviceRoutes& routes_;
  bool low_latency_;
};

}  // namespace

std::unique_ptr<Task> make_count(Team& team, Call& call, Device& device) {
  const stretto_ep_count_args_t& args = ep::details_of<ep::CountCall>(call).args;
  check_routing(args.routing, args.send_counts, device);
  return std::make_unique<CountTask>(team, call, device);
}

std::unique_ptr<Task> make_plan(Team& team, Call& call, Binding& binding, bool low_latency) {
  const stretto_ep_plan_args_t& plan = ep::details_of<ep::HandleCall>(call).handle.plan;
  const stretto_ep_routing_t& routing = plan.routing;
  const Device& device = binding.device();
  check_routing(routing, plan.send_counts, device);
  device.require_reachable(plan.tokens_per_source, "tokens_per_source");
  device.require_reachable(plan.rows_per_expert, "rows_per_expert");
  device.require_reachable(plan.expert_offsets, "expert_offsets");
  device.require_reachable(plan.expert_load, "expert_load");
  const std::uint64_t most_slots = ep::most_rows / team.size();
  require(routing.num_tokens * routing.top_k <= most_slots,
          "num_tokens * top_k is {}, but a GPU team of {} ranks takes at most {}",
          routing.num_tokens * routing.top_k, team.size(), most_slots);
  return std::make_unique<PlanTask>(team, call, binding, low_latency);
}

}  // namespace stretto::gpu
