#include "api/ep_arguments.h"

#include <algorithm>

#include "ep/routing.h"
#include "memory/datatype.h"

namespace stretto::api {
namespace {

template <class Enum>
void check_choice(const Enum& field, Enum last, const char* name) {
  const auto number = static_cast<int>(number_in(field));
  require(number >= 0 && number <= static_cast<int>(last), "{} is {}, but must be 0 to {}", name,
          number, static_cast<int>(last));
}

void check_at_most(std::uint64_t value, std::uint64_t most, const char* name) {
  require(value <= most, "{} is {}, but the limit is {}", name, value, most);
}

void check_aligned(const void* pointer, std::size_t alignment, const char* name) {
  require(reinterpret_cast<std::uintptr_t>(pointer) % alignment == 0,
          "{} is {}, which is not aligned to {} bytes", name, pointer, alignment);
}

template <class T>
void check_optional(const T* pointer, const char* name) {
  check_aligned(pointer, sizeof(T), name);
}

void check_array(const void* pointer, std::uint64_t rows, std::size_t alignment, const char* name) {
  require(pointer != nullptr || rows == 0, "{} is NULL, but must hold {} rows", name, rows);
  check_aligned(pointer, alignment, name);
}

void check_memory_type(const ucc_memory_type_t& type) {
  const auto number = static_cast<int>(number_in(type));
  require(number == UCC_MEMORY_TYPE_HOST || number == UCC_MEMORY_TYPE_CUDA,
          "mem_type is {}, but must be UCC_MEMORY_TYPE_HOST or UCC_MEMORY_TYPE_CUDA", number);
}

void check_routing(const stretto_ep_routing_t& routing, Rank ranks) {
  require(routing.index_type == UCC_DT_INT32 || routing.index_type == UCC_DT_INT64,
          "index_type is {}, but must be int32 or int64", Datatype(routing.index_type).name());
  require(routing.top_k >= 1 && routing.top_k <= ep::max_top_k, "top_k is {}, but must be 1 to {}",
          routing.top_k, ep::max_top_k);
  require(routing.num_experts != 0 && routing.num_experts % ranks == 0,
          "num_experts is {}, but must be a positive multiple of the team's {} ranks",
          routing.num_experts, ranks);
  check_at_most(routing.num_experts, ep::max_experts, "num_experts");
  check_at_most(routing.num_tokens, ep::max_rows / routing.top_k, "num_tokens");
  check_array(routing.topk_idx, routing.num_tokens, Datatype(routing.index_type).bytes(),
              "topk_idx");
}

void check_send_counts(const stretto_ep_send_counts_t& counts) {
  check_optional(counts.tokens_per_rank, "tokens_per_rank");
  check_optional(counts.tokens_per_node, "tokens_per_node");
  check_optional(counts.tokens_per_expert, "tokens_per_expert");
}

void check_sizing(const stretto_ep_plan_args_t& args, Rank ranks) {
  check_at_most(args.expert_alignment, ep::max_alignment, "expert_alignment");
  check_at_most(args.capacity, ep::max_rows, "capacity");
  check_at_most(args.max_tokens, ep::max_rows / args.routing.top_k, "max_tokens");
  require(args.max_tokens == 0 || args.routing.num_tokens <= args.max_tokens,
          "num_tokens is {}, which is more than the {} of max_tokens", args.routing.num_tokens,
          args.max_tokens);
  require(args.deferred == 0 || (args.max_tokens != 0 && args.capacity != 0),
          "deferred is set, but that needs both max_tokens and a capacity");
  const std::uint32_t local_experts = args.routing.num_experts / ranks;
  require(args.layout != STRETTO_EP_LAYOUT_SLABS ||
              (args.capacity != 0 && args.capacity % local_experts == 0),
          "capacity is {}, but slabs need a positive multiple of the {} local experts",
          args.capacity, local_experts);
}

// Returns the size of an element.
std::size_t check_row(ucc_datatype_t datatype, std::uint64_t hidden) {
  require((datatype & UCC_DATATYPE_CLASS_MASK) == UCC_DATATYPE_PREDEFINED,
          "datatype is {:#x}, but must be a predefined type", datatype);
  const std::size_t element_bytes = Datatype(datatype).bytes();
  require(hidden != 0, "hidden is 0, but a row needs at least one element");
  check_at_most(hidden, ep::max_row_bytes / element_bytes, "hidden");
  return element_bytes;
}

// Complex and 128-bit elements are only ever copied.
std::size_t alignment_of(std::size_t element_bytes) {
  return std::min(element_bytes, sizeof(float));
}

void check_scales(stretto_ep_scales_t& scales, std::uint64_t rows, std::uint32_t items,
                  const char* name) {
  if (items == 0) {
    scales = {};
    return;
  }
  if (scales.row_stride == 0 && scales.column_stride == 0) {
    scales.row_stride = items;
    scales.column_stride = 1;
  }
  check_array(scales.data, rows, sizeof(ep::ScaleItem), name);
  require(scales.row_stride <= ep::max_rows && scales.column_stride <= ep::max_rows,
          "{} has strides of {} and {} items, but the limit is {}", name, scales.row_stride,
          scales.column_stride, ep::max_rows);
}

// Input strides may repeat an item, but output strides would make writes collide.
void check_distinct(const stretto_ep_scales_t& scales, std::uint64_t rows, std::uint32_t items) {
  if (rows == 0 || items == 0) {
    return;
  }
  const bool rows_apart = rows == 1 || scales.row_stride != 0;
  const bool columns_apart = items == 1 || scales.column_stride != 0;
  const bool row_major = scales.row_stride > (items - 1) * scales.column_stride;
  const bool column_major = scales.column_stride > (rows - 1) * scales.row_stride;
  require(rows_apart && columns_apart && (rows == 1 || items == 1 || row_major || column_major),
          "recv_scales has strides of {} and {} items, which make its {} rows of {} overlap",
          scales.row_stride, scales.column_stride, rows, items);
}

// The rows of a receive buffer, as far as they are known before the call runs.
std::uint64_t known_rows(const ep::Handle& handle) {
  return handle.plan.capacity != 0 ? handle.plan.capacity : handle.queried_rows;
}

}  // namespace

void check_count(const stretto_ep_count_args_t& args, const Team& team) {
  check_memory_type(args.mem_type);
  check_routing(args.routing, team.size());
  check_send_counts(args.send_counts);
}

void check_plan(stretto_ep_plan_args_t& args, const Team& team) {
  check_memory_type(args.mem_type);
  check_routing(args.routing, team.size());
  check_choice(args.layout, STRETTO_EP_LAYOUT_SLABS, "layout");
  args.expert_alignment = std::max(args.expert_alignment, 1U);
  check_sizing(args, team.size());
  check_send_counts(args.send_counts);
  check_optional(args.tokens_per_source, "tokens_per_source");
  check_optional(args.rows_per_expert, "rows_per_expert");
  check_optional(args.expert_offsets, "expert_offsets");
  check_optional(args.expert_load, "expert_load");
  require(args.expert_offsets == nullptr || args.layout != STRETTO_EP_LAYOUT_BY_RANK,
          "expert_offsets is set, but the BY_RANK layout has no groups of experts");
  require(args.timeout_seconds >= 0, "timeout_seconds is {}, but must be 0 or more",
          args.timeout_seconds);
  require(args.timeout_seconds == 0 || !team.outlives_losses(),
          "timeout_seconds is set, but a timeout would fail this team, which masks its late ranks");
}

ep::RowFormat check_dispatch(stretto_ep_dispatch_args_t& args, const ep::Handle& handle) {
  check_choice(args.phase, STRETTO_EP_PHASE_RECEIVE, "phase");
  check_choice(args.cast, STRETTO_EP_CAST_FP8_UE8M0, "cast");
  const std::size_t element_bytes = check_row(args.datatype, args.hidden);
  const bool casts = args.cast != STRETTO_EP_CAST_NONE;
  require(!casts || args.datatype == UCC_DT_BFLOAT16, "a cast needs bfloat16 rows, not {}",
          Datatype(args.datatype).name());
  require(!casts || args.scales_per_row == 0,
          "scales_per_row is {}, but must be 0 with a cast, which makes the scales itself",
          args.scales_per_row);
  check_at_most(args.scales_per_row, ep::max_row_bytes / sizeof(ep::ScaleItem), "scales_per_row");
  const ep::RowFormat format = ep::format_of(args, element_bytes);

  const std::uint64_t tokens = handle.plan.routing.num_tokens;
  const std::uint64_t rows = known_rows(handle);
  check_array(args.x, tokens, alignment_of(element_bytes), "x");
  check_array(args.recv_x, rows, casts ? 1 : alignment_of(element_bytes), "recv_x");
  check_scales(args.scales, tokens, args.scales_per_row, "scales.data");
  if (args.with_weights != 0) {
    check_array(args.topk_weights, tokens, sizeof(float), "topk_weights");
    check_array(args.recv_topk_weights, rows, sizeof(float), "recv_topk_weights");
  }
  check_aligned(args.recv_topk_idx, Datatype(handle.plan.routing.index_type).bytes(),
                "recv_topk_idx");
  check_optional(args.recv_source, "recv_source");
  return format;
}

ep::SlabGaps check_received_scales(stretto_ep_dispatch_args_t& args, const ep::RowFormat& format,
                                   const ep::Handle& handle) {
  stretto_ep_scales_t& scales = args.recv_scales;
  const std::uint32_t items = format.scale_items;
  const std::uint64_t stride = args.recv_scales_slab_stride;
  check_scales(scales, known_rows(handle), items, "recv_scales.data");
  if (stride == 0 || items == 0) {
    check_distinct(scales, known_rows(handle), items);
    return {};
  }
  require(handle.plan.layout == STRETTO_EP_LAYOUT_SLABS,
          "recv_scales_slab_stride is set, but the layout is not SLABS");
  const std::uint64_t rows =
      handle.plan.capacity / (handle.plan.routing.num_experts / handle.team.size());
  check_distinct(scales, rows, items);
  const std::uint64_t last = (rows - 1) * scales.row_stride + (items - 1) * scales.column_stride;
  const std::uint64_t least = std::max(last + 1, rows * scales.row_stride);
  require(stride >= least && stride <= ep::max_rows,
          "recv_scales_slab_stride is {}, but must be {} to {}", stride, least, ep::max_rows);
  return {.slab_rows = static_cast<std::uint32_t>(rows),
          .items = static_cast<std::uint32_t>(stride - rows * scales.row_stride)};
}

ep::RowFormat check_combine(const stretto_ep_combine_args_t& args, const ep::Handle& handle) {
  check_choice(args.phase, STRETTO_EP_PHASE_RECEIVE, "phase");
  const std::size_t element_bytes = check_row(args.datatype, args.hidden);
  require(args.datatype == UCC_DT_BFLOAT16 || args.datatype == UCC_DT_FLOAT16 ||
              args.datatype == UCC_DT_FLOAT32,
          "datatype is {}, but combine sums bfloat16, float16 or float32",
          Datatype(args.datatype).name());

  const std::uint64_t tokens = handle.plan.routing.num_tokens;
  const std::uint64_t rows = known_rows(handle);
  check_array(args.x, rows, element_bytes, "x");
  check_array(args.out, tokens, element_bytes, "out");
  check_aligned(args.bias[0], element_bytes, "bias[0]");
  check_aligned(args.bias[1], element_bytes, "bias[1]");
  if (args.weighted != 0) {
    require(handle.plan.layout != STRETTO_EP_LAYOUT_BY_RANK,
            "weighted is set, but a BY_RANK row stands for several slots: weigh it beforehand");
    check_array(args.topk_weights, tokens, sizeof(float), "topk_weights");
  }
  if (args.topk_idx != nullptr) {
    require(args.weighted != 0 && args.return_weights == 0 && handle.plan.drop_overflow == 0,
            "topk_idx needs weighted, and excludes return_weights and the plan's drop_overflow");
    check_aligned(args.topk_idx, Datatype(handle.plan.routing.index_type).bytes(), "topk_idx");
  }
  if (args.return_weights != 0) {
    check_array(args.row_weights, rows, sizeof(float), "row_weights");
    check_array(args.out_weights, tokens, sizeof(float), "out_weights");
  }
  const std::uint64_t row_bytes = args.hidden * element_bytes;
  return {.source_bytes = row_bytes, .bytes = row_bytes};
}

}  // namespace stretto::api
