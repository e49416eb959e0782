#include "csrc/experts.h"

#include <c10/core/CPUAllocator.h>
#include <stretto/ep.h>
#include <stretto/matmul.h>
#include <torch/csrc/utils/pybind.h>

#include <optional>
#include <vector>

#include "csrc/context.h"
#include "csrc/error.h"
#include "csrc/request.h"

namespace py = pybind11;

namespace stretto::python {
namespace {

// The Python side has checked each tensor's shape, type and device.
using at::Tensor;
using OptionalTensor = std::optional<Tensor>;
// A cudaStream_t, or nothing for a call on the CPU.
using RawStream = std::optional<std::uintptr_t>;
using TeamRef = std::shared_ptr<Team>;

// The owner of a stretto_ep_handle_h, which keeps its team alive.
struct Handle {
  struct Destroy {
    void operator()(stretto_ep_handle_h handle) const { stretto_ep_handle_destroy(handle); }
  };

  TeamRef team;
  std::size_t local_experts;
  std::unique_ptr<stretto_ep_handle, Destroy> planned;
};

using HandleRef = std::shared_ptr<Handle>;

// The result of stretto_ep_handle_query, for Python.
struct Report {
  int status;
  std::uint64_t num_rows;
  std::uint64_t dropped_rows;
  std::vector<std::int32_t> rows_per_expert;
};

template <class T = void>
T* data_of(const OptionalTensor& tensor) {
  return tensor ? static_cast<T*>(tensor->data_ptr()) : nullptr;
}

std::uint64_t length_of(const Tensor& tensor, int dimension) { return tensor.size(dimension); }
std::uint64_t stride_of(const Tensor& tensor, int dimension) { return tensor.stride(dimension); }

void* pointer_of(RawStream stream) {
  return reinterpret_cast<void*>(stream.value_or(0));  // NOLINT(performance-no-int-to-ptr)
}

ucc_memory_type_t memory_of(RawStream stream) {
  return stream ? UCC_MEMORY_TYPE_CUDA : UCC_MEMORY_TYPE_HOST;
}

stretto_ep_routing_t routing_of(const Tensor& topk_idx, std::uint32_t num_experts) {
  return {.topk_idx = topk_idx.data_ptr(),
          .index_type = topk_idx.element_size() == 8 ? UCC_DT_INT64 : UCC_DT_INT32,
          .num_tokens = length_of(topk_idx, 0),
          .top_k = static_cast<std::uint32_t>(length_of(topk_idx, 1)),
          .num_experts = num_experts};
}

stretto_ep_scales_t scales_of(const OptionalTensor& scales) {
  if (!scales) {
    return {};
  }
  return {scales->data_ptr(), stride_of(*scales, -2), stride_of(*scales, -1)};
}

stretto_matmul_operand_t operand_of(const Tensor& vectors, const OptionalTensor& scales) {
  return {vectors.data_ptr(), stride_of(vectors, 0), data_of<float>(scales),
          scales ? static_cast<std::uint64_t>(scales->numel()) : 0};
}

// Trainers free an activation early by resizing its storage. One that grows is ordinary memory.
void make_resizable(const Tensor& on_host) {
  c10::StorageImpl& storage = *on_host.storage().unsafeGetStorageImpl();
  storage.set_allocator(c10::GetCPUAllocator());
  storage.set_resizable(true);
}

// A team's first post on a stream waits for the peers to set up their GPUs, so other threads may
// run meanwhile.
Request post(Team& team, std::shared_ptr<void> used, Request::Init init) {
  context();  // It refuses a forked child.
  const py::gil_scoped_release released;
  Request request(team, init, std::move(used));
  team.check_status(ucc_collective_post(request.handle()));
  return request;
}

Request count(const TeamRef& team, RawStream stream, const Tensor& topk_idx,
              std::uint32_t num_experts, const OptionalTensor& tokens_per_rank,
              const OptionalTensor& tokens_per_node, const OptionalTensor& tokens_per_expert,
              const OptionalTensor& token_in_rank) {
  const stretto_ep_count_args_t args{.struct_size = sizeof args,
                                     .mem_type = memory_of(stream),
                                     .stream = pointer_of(stream),
                                     .routing = routing_of(topk_idx, num_experts),
                                     .send_counts = {data_of<std::int32_t>(tokens_per_rank),
                                                     data_of<std::int32_t>(tokens_per_node),
                                                     data_of<std::int32_t>(tokens_per_expert),
                                                     data_of<std::uint8_t>(token_in_rank)}};
  return post(*team, team, [&](ucc_coll_req_h* request) {
    return stretto_ep_count_init(&args, request, team->handle());
  });
}

Request plan(const HandleRef& handle, RawStream stream, const Tensor& topk_idx,
             std::uint32_t num_experts, int layout, std::uint32_t alignment, std::uint64_t capacity,
             std::uint64_t max_tokens, std::uint32_t sms, bool drop_overflow, bool deferred,
             double timeout_seconds, const OptionalTensor& tokens_per_source,
             const OptionalTensor& rows_per_expert, const OptionalTensor& expert_offsets) {
  const stretto_ep_plan_args_t args{.struct_size = sizeof args,
                                    .mem_type = memory_of(stream),
                                    .sm_budget = sms,
                                    .stream = pointer_of(stream),
                                    .routing = routing_of(topk_idx, num_experts),
                                    .layout = static_cast<stretto_ep_layout_t>(layout),
                                    .expert_alignment = alignment,
                                    .max_tokens = max_tokens,
                                    .capacity = capacity,
                                    .tokens_per_source = data_of<std::int32_t>(tokens_per_source),
                                    .rows_per_expert = data_of<std::int32_t>(rows_per_expert),
                                    .expert_offsets = data_of<std::int64_t>(expert_offsets),
                                    .timeout_seconds = timeout_seconds,
                                    .drop_overflow = drop_overflow,
                                    .deferred = deferred};
  return post(*handle->team, handle, [&](ucc_coll_req_h* request) {
    stretto_ep_handle_h made = nullptr;
    const ucc_status_t status = stretto_ep_plan_init(&args, &made, request, handle->team->handle());
    handle->planned.reset(made);  // A plan whose post ran out of memory is tried again.
    return status;
  });
}

Report report(const Handle& handle) {
  std::vector<std::int32_t> rows_per_expert(handle.local_experts);
  stretto_ep_handle_info_t info{.struct_size = sizeof info,
                                .rows_per_expert = rows_per_expert.data()};
  check(stretto_ep_handle_query(handle.planned.get(), &info));
  return {info.status, info.num_rows, info.dropped_rows, std::move(rows_per_expert)};
}

Request dispatch(const HandleRef& handle, RawStream stream, int phase, const Tensor& x, int cast,
                 const OptionalTensor& scales, const OptionalTensor& weights, const Tensor& recv_x,
                 const OptionalTensor& recv_scales, const OptionalTensor& recv_weights,
                 const OptionalTensor& recv_topk_idx, const OptionalTensor& recv_source,
                 bool zero_unused) {
  // Rows that are not cast are opaque, so bytes serve for every type.
  const bool casts = cast != STRETTO_EP_CAST_NONE;
  const stretto_ep_dispatch_args_t args{
      .struct_size = sizeof args,
      .stream = pointer_of(stream),
      .phase = static_cast<stretto_ep_phase_t>(phase),
      .cast = static_cast<stretto_ep_cast_t>(cast),
      .datatype = casts ? UCC_DT_BFLOAT16 : UCC_DT_UINT8,
      .hidden = length_of(x, 1) * (casts ? 1 : x.element_size()),
      .scales_per_row = static_cast<std::uint32_t>(scales ? scales->size(1) : 0),
      .with_weights = weights.has_value(),
      .x = x.data_ptr(),
      .scales = scales_of(scales),
      .topk_weights = data_of<float>(weights),
      .recv_x = recv_x.data_ptr(),
      .recv_scales = scales_of(recv_scales),
      .recv_topk_weights = data_of<float>(recv_weights),
      .recv_topk_idx = data_of(recv_topk_idx),
      .recv_source = data_of<std::int32_t>(recv_source),
      .recv_scales_slab_stride =
          recv_scales && recv_scales->dim() == 3 ? stride_of(*recv_scales, 0) : 0,
      .zero_unused = zero_unused};
  return post(*handle->team, handle, [&](ucc_coll_req_h* request) {
    return stretto_ep_dispatch_init(&args, request, handle->planned.get());
  });
}

Request combine(const HandleRef& handle, RawStream stream, int phase, const Tensor& rows,
                ucc_datatype_t datatype, const OptionalTensor& weights,
                const OptionalTensor& topk_idx, const OptionalTensor& first_bias,
                const OptionalTensor& second_bias, const OptionalTensor& row_weights,
                const Tensor& out, const OptionalTensor& out_weights) {
  const stretto_ep_combine_args_t args{.struct_size = sizeof args,
                                       .stream = pointer_of(stream),
                                       .phase = static_cast<stretto_ep_phase_t>(phase),
                                       .weighted = weights.has_value(),
                                       .datatype = datatype,
                                       .hidden = length_of(rows, 1),
                                       .return_weights = row_weights.has_value(),
                                       .x = rows.data_ptr(),
                                       .topk_weights = data_of<float>(weights),
                                       .bias = {data_of(first_bias), data_of(second_bias)},
                                       .row_weights = data_of<float>(row_weights),
                                       .out = out.data_ptr(),
                                       .out_weights = data_of<float>(out_weights),
                                       .topk_idx = data_of(topk_idx)};
  return post(*handle->team, handle, [&](ucc_coll_req_h* request) {
    return stretto_ep_combine_init(&args, request, handle->planned.get());
  });
}

Request matmul_reduce_scatter(const TeamRef& team, RawStream stream, const Tensor& a,
                              const OptionalTensor& a_scales, const Tensor& b_transposed,
                              const OptionalTensor& b_scales, bool average, bool fast_accumulation,
                              const Tensor& out) {
  const stretto_matmul_reduce_scatter_args_t args{
      .struct_size = sizeof args,
      .stream = pointer_of(stream),
      .m = length_of(a, 0),
      .n = length_of(b_transposed, 0),
      .op = average ? UCC_OP_AVG : UCC_OP_SUM,
      .input = a.element_size() == 1 ? STRETTO_MATMUL_FP8_E4M3 : STRETTO_MATMUL_BFLOAT16,
      .k = length_of(a, 1),
      .a = operand_of(a, a_scales),
      .b = operand_of(b_transposed, b_scales),
      .fast_accumulation = fast_accumulation,
      .out = out.data_ptr()};
  return post(*team, team, [&](ucc_coll_req_h* request) {
    return stretto_matmul_reduce_scatter_init(&args, request, team->handle());
  });
}

}  // namespace

void bind_experts(py::module_& module, py::class_<Team, TeamRef>& team) {
  team.def("count", count).def("matmul_reduce_scatter", matmul_reduce_scatter);
  py::class_<Report>(module, "Report")
      .def_readonly("status", &Report::status)
      .def_readonly("num_rows", &Report::num_rows)
      .def_readonly("dropped_rows", &Report::dropped_rows)
      .def_readonly("rows_per_expert", &Report::rows_per_expert);
  py::class_<Handle, HandleRef>(module, "Handle")
      .def(py::init<TeamRef, std::size_t>())
      .def("report", report)
      .def("plan", plan)
      .def("dispatch", dispatch)
      .def("combine", combine);
  module.def("make_resizable", make_resizable);
  module.attr("BFLOAT16") = UCC_DT_BFLOAT16;
  module.attr("FLOAT16") = UCC_DT_FLOAT16;
  module.attr("FLOAT32") = UCC_DT_FLOAT32;
}

}  // namespace stretto::python
