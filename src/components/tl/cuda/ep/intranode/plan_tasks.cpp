#include "components/tl/cuda/ep/intranode/plan_tasks.h"

#include <algorithm>

#include "ep/routing.h"

namespace stretto::gpu {
namespace {

void check_routing(const stretto_ep_routing_t& routing, const stretto_ep_send_counts_t& counts,
                   const Device& device) {
  require(routing.num_experts <= max_experts, "num_experts is {}, but at most {} fit on a GPU",
          routing.num_experts, max_experts);
  if (routing.num_tokens != 0) {
    device.require_device_accessible(routing.topk_idx, "topk_idx");
    device.require_device_accessible(counts.token_in_rank, "token_in_rank");
  }
  device.require_device_accessible(counts.tokens_per_rank, "tokens_per_rank");
  device.require_device_accessible(counts.tokens_per_node, "tokens_per_node");
  device.require_device_accessible(counts.tokens_per_expert, "tokens_per_expert");
}

void check_plan(const stretto_ep_plan_args_t& plan, const Device& device, Rank ranks) {
  const stretto_ep_routing_t& routing = plan.routing;
  check_routing(routing, plan.send_counts, device);
  device.require_device_accessible(plan.tokens_per_source, "tokens_per_source");
  device.require_device_accessible(plan.rows_per_expert, "rows_per_expert");
  device.require_device_accessible(plan.expert_offsets, "expert_offsets");
  device.require_device_accessible(plan.expert_load, "expert_load");
  const std::uint64_t max_slots = ep::max_rows / ranks;
  require(routing.num_tokens * routing.top_k <= max_slots,
          "num_tokens * top_k is {}, but a GPU team of {} ranks takes at most {}",
          routing.num_tokens * routing.top_k, ranks, max_slots);
}

LaunchShape shape_of(const CountParams& params) {
  const std::uint32_t counter_bytes = params.routing.index.size() * sizeof(std::uint32_t);
  return {1, plan_threads, counter_bytes};
}

}  // namespace

PlanLaunch plan_launch(const stretto_ep_plan_args_t& plan, const DeviceRoutes& routes,
                       const GpuCommunicator& comm, const Call& call, const Team& team,
                       bool in_one_block) {
  const RouteTable& table = routes.table();
  const std::uint64_t filled = plan.routing.num_tokens * plan.routing.top_k / plan_threads;
  const auto blocks = static_cast<std::uint32_t>(std::clamp<std::uint64_t>(
      filled, 1, in_one_block ? 1 : std::min(routes.blocks(), max_plan_blocks)));
  const CounterLayout index{plan.routing.num_experts, team.size()};
  const std::uint32_t buckets = table.by_rank ? index.ranks : index.experts;
  const std::uint32_t sent = counts_sent(index, table.experts_per_rank, table.by_rank);
  const std::uint32_t warps =
      sorting_warps(index, table.by_rank, team.nodes().count() > 1, comm.device().shared_bytes());
  return {{.dev_comm = comm.dev_comm_for(call),
           .handshake = {.args = {plan.capacity}},
           .table = table,
           .routing = {plan.routing, team.size(), blocks * warps},
           .plan = plan,
           .report = routes.report(),
           .sorting_warps = warps,
           .copy_warps_in_grid = routes.blocks() * copy_warps,
           .packets_per_peer = Divisor(pieces_in(sent, 2))},
          {blocks, plan_threads, plan_shared_bytes(index.size(), buckets, warps)}};
}

CountTask::CountTask(Team& team, Call& call, Device& device) : KernelTask(team, call, device) {
  check_routing(args_.routing, args_.send_counts, device);
}

void CountTask::enqueue() {
  // A graph may outlive this task, so it gets no report.
  const CountParams params{{args_.routing, team().size(), plan_warps},
                           args_.send_counts,
                           is_captured() ? nullptr : report()};
  enqueue_count(params, shape_of(params));
}

void CountTask::enqueue_count(const CountParams& params, const LaunchShape& shape) {
  launch(count_kernel(), params, shape);
}

void CountTask::check_report() const {
  if (const auto plan_error = index_error(*report(), args_.routing)) {
    throw RequestError(*plan_error);
  }
}

const ep::Handle& checked_handle(const Call& call, const Device& device) {
  const ep::Handle& handle = ep::details_of<ep::HandleCall>(call).handle;
  check_plan(handle.plan, device, handle.team.size());
  return handle;
}

PlanTask::PlanTask(Team& team, Call& call, GpuCommunicator& comm, bool low_latency,
                   std::unique_ptr<DeviceRoutes> routes)
    : KernelTask(team, call, comm),
      unposted_(std::move(routes)),
      routes_(*unposted_),
      low_latency_(low_latency) {}

void PlanTask::enqueue() {
  routes_.require_pending(std::nullopt);
  if (handle_.plan.capacity == 0 && is_captured()) {
    throw RunRefused(UCC_ERR_INVALID_PARAM,
                     "a captured plan needs a capacity, since a replay may bring more rows");
  }
  if (unposted_) {
    handle_.routes = std::move(unposted_);
  }
  keep_for_graph(routes_.memory());

  PlanLaunch sorting = plan_launch(handle_.plan, routes_, comm(), call(), team(), low_latency_);
  sorting.params.dev_comm.masks = handle_.masks;
  enqueue_plan(sorting.params, sorting.shape);
}

void PlanTask::enqueue_plan(const PlanParams& params, LaunchShape shape) {
  shape.plans = shape.blocks == 1 ? params.table.routes : nullptr;
  launch_early(plan_kernel(params.table.by_rank, shape.blocks == 1), params, shape);
}

void PlanTask::enqueue_send_counts(bool is_last) {
  const stretto_ep_plan_args_t& plan = handle_.plan;
  const CountParams params{{plan.routing, team().size(), plan_warps}, plan.send_counts, nullptr};
  LaunchShape shape = shape_of(params);
  shape.is_last = is_last;
  launch(count_kernel(), params, shape);
}

void PlanTask::check_report() const {
  if (const auto plan_error = routes_.plan_error()) {
    throw RequestError(*plan_error);
  }
}

std::unique_ptr<Task> make_ep_count(Team& team, Call& call, Device& device) {
  return std::make_unique<CountTask>(team, call, device);
}

std::unique_ptr<Task> make_ep_plan(Team& team, Call& call, GpuCommunicator& comm,
                                   bool low_latency) {
  auto routes = std::make_unique<DeviceRoutes>(comm, checked_handle(call, comm.device()));
  return std::make_unique<PlanTask>(team, call, comm, low_latency, std::move(routes));
}

}  // namespace stretto::gpu
