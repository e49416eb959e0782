// A split call, or one that needs more packets than a signal pad has, runs as on any other handle.
#include "components/tl/cuda/ep/short/tasks.h"

#include <algorithm>

#include "components/tl/cuda/ep/intranode/exchange_tasks.h"
#include "components/tl/cuda/ep/intranode/plan_tasks.h"
#include "components/tl/cuda/ep/short/params.h"
#include "components/tl/cuda/ep/team_routes.h"

namespace stretto::gpu {
namespace {

// Each takes one step.
std::uint64_t warps_of_short_plan(const ep::Handle& handle) {
  return divide_up(handle.team.size() * handle.plan.max_tokens,
                   warp_size / handle.plan.routing.top_k);
}

// A warp for each piece, but an eighth of the budget is left for unused rows and the next kernel.
template <class CallParams>
ShortParams<CallParams> short_params(CallParams call, const DeviceRoutes& routes,
                                     std::uint32_t row_bytes, std::uint32_t own_piece_bytes,
                                     std::uint32_t row_words, std::uint32_t items) {
  DeviceCommunicator& dev_comm = call.exchange.dev_comm;
  dev_comm.writes_to_peers = dev_comm.is_written_by_peers = false;
  const TeamRouteTable& table = static_cast<const TeamRoutes&>(routes).team_table();
  const std::uint32_t pieces = pieces_in(row_bytes, batch_bytes);
  const std::uint32_t own_pieces = pieces_in(call.exchange.split.row_bytes, own_piece_bytes);
  const std::uint32_t warps = table.max_tokens * (dev_comm.ranks * pieces + own_pieces);
  const std::uint32_t blocks =
      std::min(pieces_in(warps, copy_warps), routes.blocks() - routes.blocks() / 8);
  return {.call = call,
          .team_table = table,
          .ranks = Divisor(dev_comm.ranks),
          .pieces_per_row = Divisor(pieces),
          .own_pieces_per_row = Divisor(own_pieces),
          .row_words = row_words,
          .token_words = row_words + items,
          .row_blocks = blocks,
          .first_filling_block = blocks,
          .byte_counters = routes.blocks() * copy_warps};
}

// Gives each rank the routes of all.
class ShortPlanTask : public PlanTask {
 public:
  ShortPlanTask(Team& team, Call& call, GpuCommunicator& comm)
      : PlanTask(team, call, comm, /*low_latency=*/true,
                 std::make_unique<TeamRoutes>(comm, checked_handle(call, comm.device()))) {}

 private:
  void enqueue_plan(const PlanParams& own, LaunchShape shape) override {
    if (has_send_counts(own.plan)) {
      enqueue_send_counts(/*is_last=*/false);
    }
    ShortPlanParams params{own, own.plan.routing, Divisor(own.plan.max_tokens)};
    PlanParams& all = params.plan;
    all.plan = plan_of_team(handle_);
    all.routing = {all.plan.routing, team().size(), plan_warps};
    all.table.routes = static_cast<TeamRoutes&>(*handle_.routes).team_table().routes;
    if (!all.table.by_rank) {
      all.sorting_warps = warps_of_short_plan(handle_);
    }
    shape.plans = own.table.routes;
    launch_early(short_plan_kernel(all.table.by_rank), params, shape);
  }
};

// Sends each token to its ranks in packets.
class ShortDispatchTask : public DispatchTask {
 public:
  using DispatchTask::DispatchTask;

 private:
  void enqueue_exchange(DeviceRoutes& routes, LaunchShape shape) override {
    const ep::RowFormat& format = details_.format;
    const std::uint32_t row_words = divide_up(format.bytes, word_bytes);
    const std::uint32_t items = format.scale_items + (args_.with_weights != 0 ? top_k_ : 0);
    if (exchange_.sends_only || items > batch_words ||
        team().size() * plan_.max_tokens * (row_words + items) > payload_packets) {
      return DispatchTask::enqueue_exchange(routes, shape);
    }
    exchange_.dev_comm.overlaps_plan = overlaps_plan();
    auto packed = short_params(params(team().nodes(), {.args = peer_args_}), routes, format.bytes,
                               sent_piece_bytes, row_words, items);
    // Blocks of their own fill a few unused rows meanwhile.
    const std::uint32_t filling = divide_up(most_filled_rows(packed.call), copy_warps);
    shape.blocks = std::min(packed.row_blocks + filling, shape.blocks);
    packed.first_filling_block = shape.blocks - std::min(filling, shape.blocks);
    launch_early(short_dispatch_kernel(), packed, shape);
  }

  std::uint64_t most_filled_rows(const DispatchParams& call) const {
    const bool marks_rows =
        plan_.layout == STRETTO_EP_LAYOUT_BY_RANK && peer_args_.experts != nullptr;
    return std::uint64_t{call.longest_gap} * exchange_.table.experts_per_rank +
           call.zeroed_capacity + (marks_rows ? divide_up(plan_.capacity, warp_size) : 0);
  }
};

// Sends each row to its token's source rank in packets.
class ShortCombineTask : public CombineTask {
 public:
  using CombineTask::CombineTask;

 private:
  void enqueue_exchange(DeviceRoutes& routes, LaunchShape shape) override {
    const std::uint32_t row_bytes = details_.format.bytes;
    const std::uint32_t row_words =
        pieces_in(row_bytes, sum_granule_bytes) * words_per_granule * top_k_;
    if (exchange_.sends_only || top_k_ > max_short_top_k ||
        plan_.max_tokens * (row_words + top_k_) > payload_packets) {
      return CombineTask::enqueue_exchange(routes, shape);
    }
    const auto packed = short_params(params({.args = peer_args_}), routes, row_bytes,
                                     sum_granule_bytes, row_words, top_k_);
    shape.blocks = packed.row_blocks;
    launch_early(short_combine_kernel(), packed, shape);
  }
};

}  // namespace

bool has_short_plan(const ep::Handle& handle) {
  // With more, rows of the usual length no longer fit the packets.
  constexpr std::uint64_t most_warps = 8;
  // By expert, each warp has a counter for each, and they must fit any GPU's shared memory.
  constexpr std::uint64_t most_counters = 8 * kib;
  const stretto_ep_plan_args_t& plan = handle.plan;
  const std::uint64_t warps = warps_of_short_plan(handle);
  return plan.max_tokens != 0 && !handle.masks && warps <= most_warps &&
         (plan.layout == STRETTO_EP_LAYOUT_BY_RANK ||
          warps * plan.routing.num_experts <= most_counters);
}

std::unique_ptr<Task> make_short_task(Team& team, Call& call, GpuCommunicator& comm,
                                      bool low_latency) {
  switch (call.op) {
    case Op::plan:
      return std::make_unique<ShortPlanTask>(team, call, comm);
    case Op::dispatch:
      return std::make_unique<ShortDispatchTask>(team, call, comm, low_latency);
    default:
      return std::make_unique<ShortCombineTask>(team, call, comm);
  }
}

}  // namespace stretto::gpu
