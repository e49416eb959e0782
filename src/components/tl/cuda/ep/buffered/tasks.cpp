#include "components/tl/cuda/ep/buffered/tasks.h"

#include <algorithm>

#include "components/tl/cuda/ep/buffered/params.h"
#include "components/tl/cuda/ep/intranode/exchange_tasks.h"
#include "components/tl/cuda/ep/intranode/plan_tasks.h"

namespace stretto::gpu {
namespace {

std::uint64_t bytes_per_buffer(const Settings& settings) {
  return settings.send_buffer_bytes / send_buffers / line_bytes * line_bytes;
}

std::uint64_t slots_in_team(const ep::Handle& handle) {
  return handle.team.size() * handle.plan.max_tokens * handle.plan.routing.top_k;
}

BufferLayout lay_out_buffers(const ep::Handle& handle, const GpuCommunicator& comm,
                             std::uint64_t row_bytes, std::uint32_t rows_per_token,
                             std::uint32_t items_per_token) {
  const std::uint64_t stride = round_up(row_bytes, line_bytes);
  const std::uint64_t rows = round_up(slots_in_team(handle) * sizeof(std::int32_t), line_bytes);
  return {.arena_offset = comm.arenas().send_buffers_offset(),
          .buffer_bytes = bytes_per_buffer(comm.settings()),
          .rows_offset = rows,
          .items_offset = rows + handle.plan.max_tokens * rows_per_token * stride,
          .row_stride = static_cast<std::uint32_t>(stride),
          .rows_per_token = rows_per_token,
          .items_per_token = items_per_token};
}

// A call that is not split waits for its peers anyway, and is faster without the copy.
bool is_buffered(stretto_ep_phase_t phase, const ep::Handle& handle, const BufferLayout& layout) {
  const std::uint64_t items = handle.plan.max_tokens * layout.items_per_token;
  return phase != STRETTO_EP_PHASE_BOTH &&
         layout.items_offset + items * sizeof(std::uint32_t) <= layout.buffer_bytes;
}

// Zero outside a capture.
unsigned long long capture_id(cudaStream_t stream) {
  return capture_of(stream).value_or(Capture{}).id;
}

// A handle's routes for the tokens of all ranks, and how far its plan has come.
class DeferredRoutes : public DeviceRoutes {
 public:
  DeferredRoutes(GpuCommunicator& comm, const ep::Handle& handle) : DeviceRoutes(comm, handle) {
    const std::uint64_t slots = slots_in_team(handle);
    auto* routes = reinterpret_cast<Route*>(take_memory((slots + 1) * sizeof(Route)));
    team_routes = {routes, reinterpret_cast<std::uint32_t*>(routes + slots),
                   static_cast<std::uint32_t>(handle.plan.max_tokens)};
    table_.routes = routes + slots / handle.team.size() * handle.team.rank();
  }

  TeamRoutes team_routes{};
  // The capture in which the plan was posted, until a dispatch has sent it.
  std::optional<unsigned long long> unsent_plan;
  bool has_unsorted_plan = false;  // From then until that dispatch's RECEIVE.
};

// Writes only the send counts, and leaves the rest to the next dispatch.
class DeferredPlanTask : public PlanTask {
 public:
  DeferredPlanTask(Team& team, Call& call, GpuCommunicator& comm)
      : PlanTask(team, call, comm, /*low_latency=*/true,
                 std::make_unique<DeferredRoutes>(comm, checked_handle(call, comm.device()))) {}

 private:
  void enqueue_plan(const PlanParams& params, LaunchShape /*shape*/) override {
    static_cast<DeferredRoutes&>(*handle_.routes).unsent_plan = capture_id(stream());
    const stretto_ep_send_counts_t& counts = params.plan.send_counts;
    if (counts.tokens_per_rank == nullptr && counts.tokens_per_node == nullptr &&
        counts.tokens_per_expert == nullptr && counts.token_in_rank == nullptr) {
      return record_completion(stream());
    }
    const CountParams count{{params.plan.routing, team().size(), plan_warps}, counts, nullptr};
    launch(count_kernel(), count, shape_of(count));
  }

  void check_report() const override {}
};

// A dispatch that also runs the handle's plan, if that has been posted since the last one.
class BufferedDispatchTask : public DispatchTask {
 public:
  using DispatchTask::DispatchTask;

 private:
  void enqueue_exchange(DeviceRoutes& device_routes, LaunchShape shape) override {
    auto& routes = static_cast<DeferredRoutes&>(device_routes);
    if (routes.unsent_plan && routes.unsent_plan != capture_id(stream())) {
      throw RunRefused(UCC_ERR_INVALID_PARAM,
                       "a graph must capture both a deferred plan and its dispatch, or neither");
    }
    has_sorted_ = false;
    routes.has_unsorted_plan = std::exchange(routes.unsent_plan, std::nullopt).has_value();
    if (is_buffered_ || routes.has_unsorted_plan) {
      send(routes, shape);
    }
    if (!is_buffered_) {
      sort(routes);
      DispatchTask::enqueue_exchange(routes, shape);
    }
  }

  void enqueue_receive(DeviceRoutes& device_routes) override {
    if (!is_buffered_) {
      return DispatchTask::enqueue_receive(device_routes);
    }
    auto& routes = static_cast<DeferredRoutes&>(device_routes);
    has_sorted_ = false;
    sort(routes);
    BufferedParams<DispatchParams> params = buffered_params(routes);
    params.call.exchange.split =
        RowSplit::of(team().size() * tokens_, details_.format.bytes, routes.blocks() * copy_warps,
                     line_bytes, min_copied_piece_bytes, exchange_.dev_comm.tile_bytes);
    launch_early(receive_tokens_kernel(), params, comm().copy_kernel_shape(routes.blocks()));
  }

  void check_report() const override {
    if (const auto error = has_sorted_ ? DeviceRoutes::of(handle_).plan_error() : std::nullopt) {
      throw RequestError(*error);
    }
  }

  // No peer touches the caller's buffers, so none is mapped.
  BufferedParams<DispatchParams> buffered_params(const DeferredRoutes& routes) const {
    DispatchParams call = params(team().nodes(), {.args = peer_args_});
    call.exchange.table = routes.table();
    call.exchange.dev_comm = comm().dev_comm_for(this->call());
    return {call, layout_, routes.team_routes};
  }

  void send(const DeferredRoutes& routes, LaunchShape shape) {
    shape.is_last = is_buffered_;
    launch_early(send_tokens_kernel(),
                 {buffered_params(routes), plan_.routing, plan_.capacity, plan_.tokens_per_source,
                  routes.has_unsorted_plan, is_buffered_},
                 shape);
  }

  void sort(DeferredRoutes& routes) {
    if (!std::exchange(routes.has_unsorted_plan, false)) {
      return;
    }
    has_sorted_ = true;
    stretto_ep_plan_args_t plan = plan_;
    plan.send_counts = {};
    plan.routing.topk_idx = exchange_.dev_comm.arena(team().rank()) + layout_.arena_offset;
    plan.routing.index_type = UCC_DT_INT32;
    plan.routing.num_tokens = team().size() * plan_.max_tokens;
    PlanLaunch sorting = plan_launch(plan, routes, comm(), call(), team(), /*in_one_block=*/false);
    sorting.params.table.routes = routes.team_routes.routes;
    sorting.shape.is_last = false;
    launch_early(deferred_plan_kernel(routes.table().by_rank),
                 {sorting.params, layout_.buffer_bytes, routes.team_routes}, sorting.shape);
  }

  const BufferLayout layout_ = lay_out_buffers(handle_, comm(), details_.format.bytes, 1,
                                               details_.format.scale_items + top_k_);
  const bool is_buffered_ = is_buffered(args_.phase, handle_, layout_);
  bool has_sorted_ = false;  // The latest post has ended a plan.
};

// A combine on a handle whose plan has run.
class BufferedCombineTask : public CombineTask {
 public:
  using CombineTask::CombineTask;

 private:
  void enqueue_exchange(DeviceRoutes& device_routes, LaunchShape shape) override {
    auto& routes = static_cast<DeferredRoutes&>(device_routes);
    if (routes.unsent_plan) {
      throw RunRefused(UCC_ERR_INVALID_PARAM, "a deferred plan must be followed by a dispatch");
    }
    if (!is_buffered_) {
      return CombineTask::enqueue_exchange(routes, shape);
    }
    // A rank sends about as many rows as it gets back.
    BufferedParams<CombineParams> params = buffered_params(routes);
    params.call.exchange.split =
        RowSplit::of(team().size() * tokens_, details_.format.bytes, shape.blocks * copy_warps,
                     line_bytes, min_copied_piece_bytes, exchange_.dev_comm.tile_bytes);
    launch_early(send_rows_kernel(), params, shape);
  }

  void enqueue_receive(DeviceRoutes& routes) override {
    if (!is_buffered_) {
      return CombineTask::enqueue_receive(routes);
    }
    launch_early(sum_rows_kernel(), buffered_params(static_cast<DeferredRoutes&>(routes)),
                 comm().copy_kernel_shape(routes.blocks()));
  }

  BufferedParams<CombineParams> buffered_params(const DeferredRoutes& routes) const {
    CombineParams call = params({.args = peer_args_});
    call.exchange.table = routes.table();
    return {call, layout_, routes.team_routes};
  }

  const BufferLayout layout_ =
      lay_out_buffers(handle_, comm(), details_.format.bytes, top_k_, top_k_);
  const bool is_buffered_ = is_buffered(args_.phase, handle_, layout_);
};

}  // namespace

bool defers_plan(const ep::Handle& handle, const Settings& settings) {
  const std::uint64_t room = bytes_per_buffer(settings) / sizeof(std::int32_t);
  return handle.plan.deferred != 0 && !handle.masks && slots_in_team(handle) <= room;
}

std::unique_ptr<Task> make_buffered_task(Team& team, Call& call, GpuCommunicator& comm) {
  switch (call.op) {
    case Op::plan:
      return std::make_unique<DeferredPlanTask>(team, call, comm);
    case Op::dispatch:
      return std::make_unique<BufferedDispatchTask>(team, call, comm);
    default:
      return std::make_unique<BufferedCombineTask>(team, call, comm);
  }
}

}  // namespace stretto::gpu
