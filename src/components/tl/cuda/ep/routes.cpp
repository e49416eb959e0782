#include "components/tl/cuda/ep/routes.h"

#include <algorithm>
#include <numeric>

#include "ep/plan_errors.h"

namespace stretto::gpu {

DeviceRoutes::DeviceRoutes(GpuCommunicator& comm, const ep::Handle& handle)
    : DeviceRoutes(comm, handle, handle.plan.routing.num_tokens * handle.plan.routing.top_k) {}

DeviceRoutes::DeviceRoutes(GpuCommunicator& comm, const ep::Handle& handle, std::uint64_t slots)
    : comm_(comm),
      handle_(handle),
      blocks_(comm.blocks_for(handle.plan.sm_budget)),
      memory_(std::make_shared<std::vector<DeviceMemory::Allocation>>()),
      report_(reinterpret_cast<PlanReport*>(
          memory_->emplace_back(comm.device().take_pinned(sizeof(PlanReport))).get())) {
  const stretto_ep_routing_t& routing = handle.plan.routing;
  const std::uint32_t local_experts = routing.num_experts / handle.team.size();
  std::size_t bytes = 0;
  const auto place = [&](std::size_t part) {
    return std::exchange(bytes, bytes + round_up(part, 2 * cache_line));
  };
  const std::size_t routes = place(slots * sizeof(Route));
  const std::size_t gaps = place(local_experts * sizeof(Gap));
  const std::size_t rows = place(sizeof *table_.rows);
  const std::size_t plan_id = place(sizeof *table_.plan_id);
  const std::size_t remote_bytes = place(sizeof *table_.remote_bytes * blocks_ * copy_warps);
  const std::size_t open = place(sizeof(PendingCall));

  std::byte* memory = take_memory(bytes);
  table_ = {.routes = reinterpret_cast<Route*>(memory + routes),
            .gaps = reinterpret_cast<Gap*>(memory + gaps),
            .rows = reinterpret_cast<std::uint32_t*>(memory + rows),
            .plan_id = reinterpret_cast<std::uint32_t*>(memory + plan_id),
            .remote_bytes = reinterpret_cast<std::uint64_t*>(memory + remote_bytes),
            .pending_call = reinterpret_cast<PendingCall*>(memory + open),
            .top_k = routing.top_k,
            .experts_per_rank = Divisor(local_experts),
            .by_rank = handle.plan.layout == STRETTO_EP_LAYOUT_BY_RANK};
  std::memset(report(), 0,
              offsetof(PlanReport, rows_per_expert) + local_experts * sizeof(std::int32_t));
}

std::byte* DeviceRoutes::take_memory(std::size_t bytes) {
  memory_bytes_ += bytes;
  return memory_->emplace_back(comm_.device().take_memory(bytes)).get();
}

DeviceRoutes& DeviceRoutes::of(const ep::Handle& handle) {
  if (handle.routes == nullptr) {
    throw RunRefused(UCC_ERR_INVALID_PARAM, "the handle's plan has not been posted");
  }
  return static_cast<DeviceRoutes&>(*handle.routes);
}

void DeviceRoutes::require_pending(std::optional<Op> expected) const {
  if (pending_call != expected) {
    throw RunRefused(
        UCC_ERR_INVALID_PARAM,
        pending_call
            ? fmt::format("the handle's {} was sent and not yet received", name_of(*pending_call))
            : fmt::format("no {} of this handle has been sent", name_of(*expected)));
  }
}

void DeviceRoutes::describe(stretto_ep_handle_info_t& info) const {
  if (const std::optional<Error> failure = comm_.failure()) {
    info.status = failure->status();
    return;
  }
  const std::optional<RequestError> error = plan_error();
  info.status = error ? error->status() : UCC_OK;
  info.num_rows = report()->rows;
  info.dropped_rows = report()->dropped_rows;
  info.remote_bytes = has_moved_rows ? read_remote_bytes() : 0;
  info.workspace_bytes = comm_.arenas().workspace_bytes() + memory_bytes_;
  if (info.rows_per_expert != nullptr) {
    std::copy_n(report()->rows_per_expert, std::size_t{table_.experts_per_rank},
                info.rows_per_expert);
  }
}

void DeviceRoutes::read(Bytes to, const void* from) const {
  const Device& device = comm_.device();
  const PrimaryContext::Entered entered(device.context());
  check(cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDeviceToHost, device.side_stream()),
        "reading a handle's counters");
  check(cudaStreamSynchronize(device.side_stream()), "reading a handle's counters");
}

std::uint64_t DeviceRoutes::read_remote_bytes() const {
  const PooledArray<std::uint64_t> by_warp(std::size_t{blocks_} * copy_warps);
  read(std::as_writable_bytes(by_warp.span()), table_.remote_bytes);
  return std::reduce(by_warp.span().begin(), by_warp.span().end());
}

std::optional<RequestError> DeviceRoutes::plan_error() const {
  const PlanReport& found = *report();
  if (found.illegal_slots != 0) {
    return index_error(found, handle_.plan.routing);
  }
  if (found.bad_index_on != 0) {
    return ep::bad_index_on(handle_.team.describe(found.bad_index_on - 1));
  }
  if (found.overflow_on != 0) {
    return ep::overflow_on(handle_.team.describe(found.overflow_on - 1));
  }
  return std::nullopt;
}

std::optional<RequestError> index_error(const PlanReport& report,
                                        const stretto_ep_routing_t& routing) {
  if (report.illegal_slots == 0) {
    return std::nullopt;
  }
  return RequestError(UCC_ERR_INVALID_PARAM,
                      fmt::format("{} entries of topk_idx are outside -1 to {}",
                                  report.illegal_slots, routing.num_experts - 1));
}

}  // namespace stretto::gpu
