// The two calls that move rows along a handle's routes: dispatch and combine.
#include <algorithm>

#include "base/hash.h"
#include "components/tl/cuda/kernel_task.h"
#include "components/tl/cuda/kernels/combine.h"
#include "components/tl/cuda/kernels/dispatch.h"
#include "components/tl/cuda/routes.h"

namespace stretto::gpu {
namespace {

// It depends only on what ranks agree on, since they find their way in each other's windows.
WindowLayout lay_out_window(std::uint64_t half_bytes, std::uint64_t row_bytes,
                            std::uint32_t rows_per_token, std::uint32_t top_k,
                            std::uint32_t items_per_token) {
  constexpr std::uint64_t usual_warps = 256;
  const std::uint64_t stride = round_up(row_bytes, line_bytes);
  const std::uint64_t rows = rows_per_token * stride;
  const std::uint64_t records = top_k * sizeof(SlotRecord);
  const std::uint64_t per_token = rows + records + items_per_token * sizeof(std::uint32_t);
  std::uint64_t tokens = half_bytes / per_token;
  require(tokens != 0, "rows of {} bytes need a UCC_TL_CUDA_WINDOW_SIZE of at least {}", row_bytes,
          2 * round_up(per_token, line_bytes));
  if (tokens > usual_warps) {
    tokens -= tokens % usual_warps;
  }
  return {.tokens = static_cast<std::uint32_t>(tokens),
          .rows_per_token = rows_per_token,
          .items_per_token = items_per_token,
          .row_stride = static_cast<std::uint32_t>(stride),
          .records_offset = tokens * rows,
          .items_offset = tokens * (rows + records)};
}

template <class T>
T* if_wanted(bool wanted, T* pointer) {
  return wanted ? pointer : nullptr;
}

template <class Details>
class ExchangeTask : public KernelTask {
 protected:
  using KernelTask::KernelTask;

  // Launches the kernel of a whole call, or of a SEND.
  virtual void enqueue_exchange(const ExchangeParams& exchange, LaunchShape shape) = 0;

  // For an array with an entry for each of this rank's tokens.
  void require_reachable(const void* pointer, std::string_view name) const {
    device().require_reachable(if_wanted(tokens_ != 0, pointer), name);
  }

  // Call it once the window is laid out.
  Cut cut_rows(std::uint32_t granule, std::uint32_t most_bytes) const {
    return Cut::of(std::min(tokens_, exchange_.window.tokens), details_.format.source_bytes,
                   binding().blocks_for(plan_.sm_budget) * mover_warps, granule, most_bytes);
  }

  const Details& details_ = ep::details_of<Details>(call());
  const decltype(Details::args)& args_ = details_.args;
  const stretto_ep_plan_args_t& plan_ = details_.handle.plan;
  const std::uint32_t tokens_ = plan_.routing.num_tokens;
  const std::uint32_t top_k_ = plan_.routing.top_k;
  ExchangeParams exchange_{.fabric = binding().fabric_for(call()),
                           .sends_only = args_.phase == STRETTO_EP_PHASE_SEND};

 private:
  void enqueue() final {
    DeviceRoutes& routes = DeviceRoutes::of(details_.handle);
    if (args_.phase == STRETTO_EP_PHASE_RECEIVE) {
      routes.require_open(call().op);
      launch(receive_kernel(), {exchange_.fabric, routes.table().open_call}, {1, warp_size});
      routes.open_call.reset();
      return;
    }
    routes.require_open(std::nullopt);
    exchange_.table = routes.table();
    exchange_.fabric.signature = hash_of(call().signature, routes.number);
    enqueue_exchange(exchange_, binding().mover_shape(routes.blocks()));
    routes.moved_rows = true;
    if (exchange_.sends_only) {
      routes.open_call = call().op;
    }
  }
};

class DispatchTask : public ExchangeTask<ep::DispatchCall> {
 public:
  DispatchTask(Team& team, Call& call, Binding& binding, bool low_latency)
      : ExchangeTask(team, call, binding),
        may_start_early_(low_latency && binding.may_start_early()) {
    const ep::RowFormat& format = details_.format;
    const bool weighted = args_.with_weights != 0;
    const bool scaled = format.scale_items != 0;
    port_ = {.rows = static_cast<std::byte*>(args_.recv_x),
             .scales = if_wanted(scaled, static_cast<ep::ScaleItem*>(args_.recv_scales.data)),
             .weights = if_wanted(weighted, args_.recv_topk_weights),
             .experts = args_.recv_topk_idx,
             .sources = args_.recv_source,
             .scale_row_stride = args_.recv_scales.row_stride,
             .scale_column_stride = args_.recv_scales.column_stride,
             .tokens = tokens_,
             .experts_are_int64 = plan_.routing.index_type == UCC_DT_INT64};
    exchange_.window = lay_out_window(exchange_.fabric.half_window_bytes, format.bytes, 1, top_k_,
                                      format.scale_items);
    const std::uint32_t tile_bytes = exchange_.fabric.tile_bytes;
    exchange_.cut = args_.cast == STRETTO_EP_CAST_NONE
                        ? cut_rows(line_bytes, tile_bytes)
                        : cut_rows(cast_granule_bytes, tile_bytes - cast_scale_bytes);
    exchange_.topk_weights = if_wanted(weighted, args_.topk_weights);
    exchange_.lacks_buffers = port_.rows == nullptr || (scaled && port_.scales == nullptr) ||
                              (weighted && port_.weights == nullptr);
    check_buffers();
  }

 private:
  void check_buffers() const {
    require_reachable(args_.x, "x");
    require_reachable(if_wanted(args_.scales_per_row != 0, args_.scales.data), "scales.data");
    require_reachable(exchange_.topk_weights, "topk_weights");
    device().require_reachable(port_.rows, "recv_x");
    device().require_reachable(port_.scales, "recv_scales.data");
    device().require_reachable(port_.weights, "recv_topk_weights");
    device().require_reachable(port_.experts, "recv_topk_idx");
    device().require_reachable(port_.sources, "recv_source");
  }

  void enqueue_exchange(const ExchangeParams& exchange, LaunchShape shape) override {
    shape.starts_early = may_start_early_ && !exchange.lacks_buffers &&
                         device().launcher().follows_kernel_that_makes_way(stream());
    launch(dispatch_kernel(),
           {.exchange = exchange,
            .offer = binding().arenas().offer(port_),
            .x = static_cast<const std::byte*>(args_.x),
            .scales = args_.scales,
            .format = details_.format,
            .cast = args_.cast,
            .longest_padding = plan_.expert_alignment - 1},
           shape);
  }

  DispatchPort port_{};
  bool may_start_early_;
};

Element element_of(ucc_datatype_t datatype) {
  if (datatype == UCC_DT_FLOAT32) {
    return Element::float32;
  }
  return datatype == UCC_DT_FLOAT16 ? Element::float16 : Element::bfloat16;
}

class CombineTask : public ExchangeTask<ep::CombineCall> {
 public:
  CombineTask(Team& team, Call& call, Binding& binding) : ExchangeTask(team, call, binding) {
    const bool returns_weights = args_.return_weights != 0;
    port_ = {.rows = static_cast<const std::byte*>(args_.x),
             .weights = if_wanted(returns_weights, args_.row_weights),
             .tokens = tokens_};
    exchange_.window =
        lay_out_window(exchange_.fabric.half_window_bytes, details_.format.bytes,
                       std::min(top_k_, team.size()), top_k_, returns_weights ? top_k_ : 0);
    exchange_.cut = cut_rows(sum_granule_bytes, ep::most_row_bytes);
    exchange_.topk_weights = if_wanted(args_.weighted != 0, args_.topk_weights);
    exchange_.lacks_buffers =
        port_.rows == nullptr || (returns_weights && port_.weights == nullptr);
    check_buffers();
  }

 private:
  void check_buffers() const {
    device().require_reachable(port_.rows, "x");
    device().require_reachable(port_.weights, "row_weights");
    require_reachable(exchange_.topk_weights, "topk_weights");
    require_reachable(args_.bias[0], "bias[0]");
    require_reachable(args_.bias[1], "bias[1]");
    require_reachable(args_.out, "out");
    require_reachable(if_wanted(args_.return_weights != 0, args_.out_weights), "out_weights");
  }

  void enqueue_exchange(const ExchangeParams& exchange, LaunchShape shape) override {
    CombineParams params{.exchange = exchange,
                         .offer = binding().arenas().offer(port_),
                         .out = static_cast<std::byte*>(args_.out),
                         .out_weights = args_.out_weights,
                         .row_bytes = static_cast<std::uint32_t>(details_.format.bytes),
                         .element = element_of(args_.datatype),
                         .returns_weights = args_.return_weights != 0};
    for (const void* bias : args_.bias) {
      if (bias != nullptr) {
        params.biases[params.bias_count++] = static_cast<const std::byte*>(bias);
      }
    }
    launch(combine_kernel(), params, shape);
  }

  CombinePort port_{};
};

}  // namespace

std::unique_ptr<Task> make_dispatch(Team& team, Call& call, Binding& binding, bool low_latency) {
  return std::make_unique<DispatchTask>(team, call, binding, low_latency);
}

std::unique_ptr<Task> make_combine(Team& team, Call& call, Binding& binding) {
  return std::make_unique<CombineTask>(team, call, binding);
}

}  // namespace stretto::gpu
