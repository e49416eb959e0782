// A call that is not split waits for its peers anyway, so it runs as on any other handle, and so
// does one that does not fit.
#include "components/tl/cuda/ep/buffered/tasks.h"

#include "components/tl/cuda/ep/buffered/params.h"
#include "components/tl/cuda/ep/intranode/exchange_tasks.h"
#include "components/tl/cuda/ep/intranode/plan_tasks.h"
#include "components/tl/cuda/ep/team_routes.h"

namespace stretto::gpu {
namespace {

std::uint64_t bytes_per_send_buffer(const Settings& settings) {
  return settings.send_buffer_bytes / send_buffers / line_bytes * line_bytes;
}

// With room for all ranks' topk_idx alone.
BufferLayout layout_for_plan(const GpuCommunicator& comm) {
  return {comm.arenas().send_buffers_offset(), bytes_per_send_buffer(comm.settings())};
}

// Returns nothing for a call that does without the send buffers.
std::optional<BufferLayout> layout_for_rows(const GpuCommunicator& comm, const ep::Handle& handle,
                                            stretto_ep_phase_t phase, const ep::RowFormat& format,
                                            std::uint32_t rows_per_token) {
  const std::uint64_t tokens = handle.plan.max_tokens;
  BufferLayout layout = layout_for_plan(comm);
  layout.row_stride = round_up(format.bytes, line_bytes);
  layout.rows_per_token = rows_per_token;
  layout.items_per_token = format.scale_items + handle.plan.routing.top_k;
  layout.rows_offset = round_up(slots_in_team(handle) * sizeof(std::int32_t), line_bytes);
  layout.items_offset = layout.rows_offset + tokens * rows_per_token * layout.row_stride;
  const std::uint64_t end =
      layout.items_offset + tokens * layout.items_per_token * sizeof(std::uint32_t);
  return phase != STRETTO_EP_PHASE_BOTH && end <= layout.buffer_bytes ? std::optional(layout)
                                                                      : std::nullopt;
}

// Zero outside a capture.
unsigned long long capture_id(cudaStream_t stream) {
  return capture_of(stream).value_or(Capture{}).id;
}

// A handle's memory, and how far its plan has come.
struct DeferredRoutes : TeamRoutes {
  using TeamRoutes::TeamRoutes;

  template <class CallParams>
  BufferedParams<CallParams> params(CallParams call, const BufferLayout& layout,
                                    std::uint32_t row_bytes) const {
    DeviceCommunicator& dev_comm = call.exchange.dev_comm;
    dev_comm.writes_to_peers = dev_comm.is_written_by_peers = false;
    call.exchange.table = table();
    // The other ranks probably have about as many tokens as this one.
    const RowSplit team_split =
        RowSplit::of(dev_comm.ranks * call.handshake.args.tokens, row_bytes, blocks() * copy_warps,
                     line_bytes, min_copied_piece_bytes, dev_comm.tile_bytes);
    return {call, layout, team_table(), team_split};
  }

  unsigned long long plan_capture = 0;  // In which the plan was last posted.
  bool has_unsent_plan = false;         // Until the next dispatch.
  bool has_unsorted_plan = false;       // From then until its RECEIVE.
};

// Writes only the send counts, and leaves the rest to the next dispatch.
class DeferredPlanTask : public PlanTask {
 public:
  DeferredPlanTask(Team& team, Call& call, GpuCommunicator& comm)
      : PlanTask(team, call, comm, /*low_latency=*/true,
                 std::make_unique<DeferredRoutes>(comm, checked_handle(call, comm.device()))) {}

 private:
  void enqueue_plan(const PlanParams& params, LaunchShape /*shape*/) override {
    auto& routes = static_cast<DeferredRoutes&>(*handle_.routes);
    routes.plan_capture = capture_id(stream());
    routes.has_unsent_plan = true;
    // A dispatch on another stream must follow what has written topk_idx on this one.
    has_send_counts(params.plan) ? enqueue_send_counts(/*is_last=*/true)
                                 : launch(Kernel<PlanParams>{}, params, {});
  }

  void check_report() const override {}
};

// A dispatch that also runs the handle's plan, if that has been posted since the last one.
class DeferredDispatchTask : public DispatchTask {
 public:
  using DispatchTask::DispatchTask;

 private:
  void enqueue_exchange(DeviceRoutes& device_routes, LaunchShape shape) override {
    auto& routes = static_cast<DeferredRoutes&>(device_routes);
    // A replay of a dispatch alone could not run a plan that is posted later.
    if (const auto capture = capture_id(stream());
        capture != routes.plan_capture && (routes.has_unsent_plan || capture != 0)) {
      throw RunRefused(UCC_ERR_INVALID_PARAM,
                       "a graph must capture both a deferred plan and its dispatch, or neither");
    }
    routes.has_unsorted_plan = std::exchange(routes.has_unsent_plan, false);
    if (layout_ || routes.has_unsorted_plan) {
      send(routes, shape);
    }
    if (!layout_) {
      sort(routes);
      DispatchTask::enqueue_exchange(routes, shape);
    }
  }

  void enqueue_receive(DeviceRoutes& device_routes) override {
    auto& routes = static_cast<DeferredRoutes&>(device_routes);
    if (!layout_) {
      return DispatchTask::enqueue_receive(routes);
    }
    sort(routes);
    launch_early(receive_tokens_kernel(), buffered_params(routes),
                 comm().copy_kernel_shape(routes.blocks()));
  }

  void check_report() const override {
    if (const auto error = has_sorted_ ? DeviceRoutes::of(handle_).plan_error() : std::nullopt) {
      throw RequestError(*error);
    }
  }

  BufferedParams<DispatchParams> buffered_params(const DeferredRoutes& routes) const {
    return routes.params(params(team().nodes(), {.args = peer_args_}),
                         layout_.value_or(plan_layout_), details_.format.bytes);
  }

  void send(const DeferredRoutes& routes, LaunchShape shape) {
    shape.is_last = layout_.has_value();
    launch_early(send_tokens_kernel(),
                 {buffered_params(routes), plan_.routing, plan_.capacity, plan_.tokens_per_source,
                  routes.has_unsorted_plan, layout_.has_value()},
                 shape);
  }

  void sort(DeferredRoutes& routes) {
    has_sorted_ = std::exchange(routes.has_unsorted_plan, false);
    if (!has_sorted_) {
      return;
    }
    stretto_ep_plan_args_t plan = plan_of_team(handle_);
    plan.routing.topk_idx = exchange_.dev_comm.arena(team().rank()) + plan_layout_.arena_offset;
    plan.routing.index_type = UCC_DT_INT32;
    PlanLaunch sorting = plan_launch(plan, routes, comm(), call(), team(), /*in_one_block=*/false);
    sorting.params.table.routes = routes.team_table().routes;
    sorting.shape.is_last = false;
    launch_early(deferred_plan_kernel(routes.table().by_rank),
                 {sorting.params, plan_layout_.buffer_bytes, routes.team_table()}, sorting.shape);
  }

  const BufferLayout plan_layout_ = layout_for_plan(comm());
  const std::optional<BufferLayout> layout_ =
      layout_for_rows(comm(), handle_, args_.phase, details_.format, 1);
  bool has_sorted_ = false;  // The latest post has ended a plan.
};

// A combine, which needs the plan to have run.
class DeferredCombineTask : public CombineTask {
 public:
  using CombineTask::CombineTask;

 private:
  void enqueue_exchange(DeviceRoutes& routes, LaunchShape shape) override {
    if (static_cast<DeferredRoutes&>(routes).has_unsent_plan) {
      throw RunRefused(UCC_ERR_INVALID_PARAM, "a deferred plan must be followed by a dispatch");
    }
    layout_ ? launch_half(send_rows_kernel(), routes, *layout_)
            : CombineTask::enqueue_exchange(routes, shape);
  }

  void enqueue_receive(DeviceRoutes& routes) override {
    layout_ ? launch_half(sum_rows_kernel(), routes, *layout_)
            : CombineTask::enqueue_receive(routes);
  }

  void launch_half(Kernel<BufferedParams<CombineParams>> half, DeviceRoutes& routes,
                   const BufferLayout& layout) {
    launch_early(half,
                 static_cast<DeferredRoutes&>(routes).params(params({.args = peer_args_}), layout,
                                                             details_.format.bytes),
                 comm().copy_kernel_shape(routes.blocks()));
  }

  const std::optional<BufferLayout> layout_ =
      layout_for_rows(comm(), handle_, args_.phase, details_.format, top_k_);
};

}  // namespace

bool defers_plan(const ep::Handle& handle, const Settings& settings) {
  return handle.plan.deferred != 0 && !handle.masks &&
         slots_in_team(handle) * sizeof(std::int32_t) <= bytes_per_send_buffer(settings);
}

std::unique_ptr<Task> make_deferred_task(Team& team, Call& call, GpuCommunicator& comm) {
  switch (call.op) {
    case Op::plan:
      return std::make_unique<DeferredPlanTask>(team, call, comm);
    case Op::dispatch:
      return std::make_unique<DeferredDispatchTask>(team, call, comm);
    default:
      return std::make_unique<DeferredCombineTask>(team, call, comm);
  }
}

}  // namespace stretto::gpu
