#include "components/tl/cuda/ep/intranode/exchange_tasks.h"

#include <algorithm>
#include <cstring>

#include "component/context.h"

namespace stretto::gpu {
namespace {

// The layout depends only on what ranks agree on, since they index each other's windows.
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

Element element_of(ucc_datatype_t datatype) {
  if (datatype == UCC_DT_FLOAT32) {
    return Element::float32;
  }
  return datatype == UCC_DT_FLOAT16 ? Element::float16 : Element::bfloat16;
}

}  // namespace

ExchangeTask::ExchangeTask(Team& team, Call& call, GpuCommunicator& comm, stretto_ep_phase_t phase)
    : KernelTask(team, call, comm),
      exchange_{.dev_comm = comm.dev_comm_for(call), .sends_only = phase == STRETTO_EP_PHASE_SEND},
      phase_(phase) {
  exchange_.dev_comm.masks = handle_.masks;
}

void ExchangeTask::require_device_accessible(const void* pointer, std::string_view name) const {
  device().require_device_accessible(if_wanted(tokens_ != 0, pointer), name);
}

RowSplit ExchangeTask::split_rows(std::uint32_t row_bytes, std::uint32_t granule,
                                  std::uint32_t min_bytes, std::uint32_t max_bytes) const {
  return RowSplit::of(std::min(tokens_, exchange_.window.tokens), row_bytes,
                      comm().blocks_for(plan_.sm_budget) * copy_warps, granule, min_bytes,
                      max_bytes);
}

bool ExchangeTask::prefers_direct(std::uint64_t row_bytes) const {
  return plan_.layout == STRETTO_EP_LAYOUT_BY_RANK ||
         (comm().worst_link() <= Link::nvlink && team().nodes().count() == 1 &&
          tokens_ * row_bytes <= comm().settings().direct_bytes);
}

// A masked rank may still store to a buffer. The heap then keeps it from being reused, which the
// program's allocator would not, so calls that mask map no other memory.
template <class PeerArgs>
Handshake<PeerArgs> ExchangeTask::make_handshake(const PeerArgs& args) {
  std::array<const std::byte*, PeerArgs::pointers> arrays{};
  std::memcpy(arrays.data(), &args, sizeof arrays);
  const bool exports =
      !handle_.masks && std::ranges::any_of(arrays, [this](const std::byte* array) {
        return array != nullptr && !team().context().heap().locate({array, 0});
      });
  exchange_.completion_id = exports && !is_captured() ? comm().take_completion_id() : 0;
  const auto completion_id = exports ? std::optional(exchange_.completion_id) : std::nullopt;
  Handshake<PeerArgs> handshake{.args = args};
  for (std::size_t i = 0; i < arrays.size() && handshake.needed_slabs != unlimited; ++i) {
    if (arrays[i] != nullptr) {
      const PeerMapping mapping = comm().map_array(arrays[i], completion_id);
      handshake.addresses[i] = mapping.address;
      handshake.needed_slabs = std::max(handshake.needed_slabs, mapping.needed_slabs);
    }
  }
  return handshake;
}

void ExchangeTask::enqueue() {
  DeviceRoutes& routes = DeviceRoutes::of(handle_);
  if (phase_ == STRETTO_EP_PHASE_RECEIVE) {
    routes.require_pending(call().op);
    keep_for_graph(routes.memory());
    // A SEND of an earlier generation has ended, and may have failed.
    const bool is_over = routes.key_at_send != team().key() && !is_captured();
    is_over ? record_completion(stream()) : enqueue_receive(routes);
    routes.pending_call.reset();
    return;
  }
  routes.require_pending(std::nullopt);
  exchange_.table = routes.table();
  keep_for_graph(routes.memory());
  enqueue_exchange(routes, comm().copy_kernel_shape(routes.blocks()));
  routes.has_moved_rows = true;
  if (exchange_.sends_only) {
    routes.pending_call = call().op;
    routes.key_at_send = team().key();
  }
}

// The SEND's buffers are in use until a kernel has seen the peers finish or stop, so that kernel
// runs even if the team has failed meanwhile.
bool ExchangeTask::close() noexcept {
  auto* routes = static_cast<DeviceRoutes*>(handle_.routes.get());
  if (phase_ == STRETTO_EP_PHASE_RECEIVE && team().failure() != nullptr && routes != nullptr &&
      routes->pending_call == call().op && !team().context().on_progress_thread()) {
    routes->pending_call.reset();
    try {
      const PrimaryContext::Entered entered(device().context());
      enqueue_receive(*routes);
    } catch (const Error& error) {
      comm().log().warn("{}", error.what());
    }
  }
  return KernelTask::close();
}

void ExchangeTask::enqueue_receive(DeviceRoutes& routes) {
  exchange_.dev_comm.writes_to_peers = false;
  launch_early(receive_kernel(), {exchange_.dev_comm, routes.table().pending_call}, {1, warp_size});
}

DispatchTask::DispatchTask(Team& team, Call& call, GpuCommunicator& comm, bool low_latency)
    : ExchangeTask(team, call, comm, ep::details_of<ep::DispatchCall>(call).args.phase),
      may_overlap_plan_(low_latency && comm.may_start_early()) {
  const ep::RowFormat& format = details_.format;
  const bool weighted = args_.with_weights != 0;
  const bool scaled = format.scale_items != 0;
  peer_args_ = {.rows = static_cast<std::byte*>(args_.recv_x),
                .scales = if_wanted(scaled, static_cast<ep::ScaleItem*>(args_.recv_scales.data)),
                .weights = if_wanted(weighted, args_.recv_topk_weights),
                .experts = args_.recv_topk_idx,
                .sources = args_.recv_source,
                .scale_row_stride = static_cast<std::uint32_t>(args_.recv_scales.row_stride),
                .scale_column_stride = static_cast<std::uint32_t>(args_.recv_scales.column_stride),
                .scale_gaps = details_.scale_gaps,
                .tokens = tokens_,
                .experts_are_int64 = plan_.routing.index_type == UCC_DT_INT64};
  exchange_.window = lay_out_window(exchange_.dev_comm.half_window_bytes, format.bytes, 1, top_k_,
                                    format.scale_items);
  const std::uint32_t tile_bytes = exchange_.dev_comm.tile_bytes;
  exchange_.split =
      args_.cast == STRETTO_EP_CAST_NONE
          ? split_rows(format.source_bytes, line_bytes, min_copied_piece_bytes, tile_bytes)
          : split_rows(format.source_bytes, cast_granule_bytes, min_copied_piece_bytes,
                       tile_bytes - cast_scale_bytes);
  exchange_.prefers_direct = prefers_direct(format.payload_bytes());
  exchange_.dev_comm.writes_to_peers = exchange_.dev_comm.is_written_by_peers = true;
  exchange_.topk_weights = if_wanted(weighted, args_.topk_weights);
  exchange_.lacks_buffers = peer_args_.rows == nullptr ||
                            (scaled && peer_args_.scales == nullptr) ||
                            (weighted && peer_args_.weights == nullptr);
  check_buffers();
}

void DispatchTask::check_buffers() const {
  require_device_accessible(args_.x, "x");
  require_device_accessible(if_wanted(args_.scales_per_row != 0, args_.scales.data), "scales.data");
  require_device_accessible(exchange_.topk_weights, "topk_weights");
  device().require_device_accessible(peer_args_.rows, "recv_x");
  device().require_device_accessible(peer_args_.scales, "recv_scales.data");
  device().require_device_accessible(peer_args_.weights, "recv_topk_weights");
  device().require_device_accessible(peer_args_.experts, "recv_topk_idx");
  device().require_device_accessible(peer_args_.sources, "recv_source");
}

DispatchParams DispatchTask::params(const Grouping& nodes) {
  return params(nodes, make_handshake(peer_args_));
}

DispatchParams DispatchTask::params(const Grouping& nodes,
                                    const Handshake<DispatchPeerArgs>& handshake) const {
  DispatchParams params{.exchange = exchange_,
                        .handshake = handshake,
                        .x = static_cast<const std::byte*>(args_.x),
                        .scales = args_.scales,
                        .format = details_.format,
                        .cast = args_.cast};
  const std::uint32_t unused_end = args_.zero_unused != 0 && !exchange_.lacks_buffers
                                       ? std::min<std::uint64_t>(plan_.capacity, ep::max_rows)
                                       : 0;
  params.zeroes_slabs = unused_end != 0 && plan_.layout == STRETTO_EP_LAYOUT_SLABS;
  if (params.zeroes_slabs) {
    params.longest_gap = unused_end / (plan_.routing.num_experts / team().size());
  } else {
    params.longest_gap = plan_.layout != STRETTO_EP_LAYOUT_BY_RANK ? plan_.expert_alignment - 1 : 0;
    params.zeroed_capacity = unused_end;
  }
  std::ranges::copy(nodes.members(nodes.group_of(team().rank())), params.sources.begin());
  return params;
}

bool DispatchTask::overlaps_plan() const {
  return may_overlap_plan_ && !exchange_.lacks_buffers &&
         device().launcher().follows_plan(stream(), exchange_.table.routes);
}

void DispatchTask::enqueue_exchange(DeviceRoutes& /*routes*/, LaunchShape shape) {
  exchange_.dev_comm.overlaps_plan = overlaps_plan();
  launch_early(kernel(), params(team().nodes()), shape);
}

CombineTask::CombineTask(Team& team, Call& call, GpuCommunicator& comm)
    : ExchangeTask(team, call, comm, ep::details_of<ep::CombineCall>(call).args.phase) {
  const bool returns_weights = args_.return_weights != 0;
  peer_args_ = {.rows = static_cast<const std::byte*>(args_.x),
                .weights = if_wanted(returns_weights, args_.row_weights),
                .tokens = tokens_};
  exchange_.window = lay_out_window(exchange_.dev_comm.half_window_bytes, details_.format.bytes,
                                    std::min(top_k_, team.nodes().largest()), top_k_,
                                    returns_weights ? top_k_ : 0);
  exchange_.split = split_rows(details_.format.source_bytes, sum_granule_bytes, sum_granule_bytes,
                               ep::max_row_bytes);
  exchange_.prefers_direct = prefers_direct(details_.format.bytes);
  exchange_.topk_weights = if_wanted(args_.weighted != 0, args_.topk_weights);
  exchange_.lacks_buffers =
      peer_args_.rows == nullptr || (returns_weights && peer_args_.weights == nullptr);
  check_buffers();
}

void CombineTask::check_buffers() const {
  device().require_device_accessible(peer_args_.rows, "x");
  device().require_device_accessible(peer_args_.weights, "row_weights");
  require_device_accessible(exchange_.topk_weights, "topk_weights");
  require_device_accessible(args_.topk_idx, "topk_idx");
  require_device_accessible(args_.bias[0], "bias[0]");
  require_device_accessible(args_.bias[1], "bias[1]");
  require_device_accessible(args_.out, "out");
  require_device_accessible(if_wanted(args_.return_weights != 0, args_.out_weights), "out_weights");
}

CombineParams CombineTask::params() { return params(make_handshake(peer_args_)); }

CombineParams CombineTask::params(const Handshake<CombinePeerArgs>& handshake) const {
  CombineParams params{.exchange = exchange_,
                       .handshake = handshake,
                       .out = static_cast<std::byte*>(args_.out),
                       .out_weights = args_.out_weights,
                       .row_bytes = static_cast<std::uint32_t>(details_.format.bytes),
                       .element = element_of(args_.datatype),
                       .returns_weights = args_.return_weights != 0,
                       .current = ep::current_routing(plan_, args_),
                       .planned = DeviceRoutes::of(handle_).all_routes()};
  for (const void* bias : args_.bias) {
    if (bias != nullptr) {
      params.biases[params.bias_count++] = static_cast<const std::byte*>(bias);
    }
  }
  return params;
}

void CombineTask::enqueue_exchange(DeviceRoutes& /*routes*/, LaunchShape shape) {
  launch_early(kernel(), params(), shape);
}

std::unique_ptr<Task> make_ep_dispatch(Team& team, Call& call, GpuCommunicator& comm,
                                       bool low_latency) {
  return std::make_unique<DispatchTask>(team, call, comm, low_latency);
}

std::unique_ptr<Task> make_ep_combine(Team& team, Call& call, GpuCommunicator& comm) {
  return std::make_unique<CombineTask>(team, call, comm);
}

}  // namespace stretto::gpu
