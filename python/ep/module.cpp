// stretto._ep: the C calls for experts and the fused matmul, each posted as it is made.
#include <pybind11/stl.h>
#include <stretto/ep.h>
#include <stretto/matmul.h>

#include <vector>

#include "ep/array.h"
#include "ep/memory.h"
#include "ep/request.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace stretto::python {
namespace {

using TeamRef = std::shared_ptr<BorrowedTeam>;

// The owner of a stretto_ep_handle_h, which keeps its team alive.
struct Handle {
  Handle(TeamRef team, std::size_t local_experts)
      : team(std::move(team)), local_experts(local_experts) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (handle != nullptr) {
      stretto_ep_handle_destroy(handle);
    }
  }

  TeamRef team;
  std::size_t local_experts;
  stretto_ep_handle_h handle = nullptr;
};

using HandleRef = std::shared_ptr<Handle>;

// The result of stretto_ep_handle_query, for Python.
struct Report {
  int status;
  std::uint64_t num_rows;
  std::uint64_t dropped_rows;
  std::vector<std::int32_t> rows_per_expert;
};

stretto_ep_routing_t routing_of(const Array& topk_idx, std::uint32_t num_experts) {
  return {.topk_idx = topk_idx.data(),
          .index_type = topk_idx.element_bytes() == 8 ? UCC_DT_INT64 : UCC_DT_INT32,
          .num_tokens = topk_idx.length(0),
          .top_k = static_cast<std::uint32_t>(topk_idx.length(1)),
          .num_experts = num_experts};
}

stretto_ep_scales_t scales_of(const Array& scales) {
  return {scales.data(), scales.stride(0), scales.stride(1)};
}

stretto_matmul_operand_t operand_of(const Array& vectors, const Array& scales) {
  return {vectors.data(), vectors.stride(0), scales.data<float>(), scales.elements()};
}

std::unique_ptr<Request> count(const TeamRef& team, Stream stream, const Array& topk_idx,
                               std::uint32_t num_experts, const Array& tokens_per_rank,
                               const Array& tokens_per_node, const Array& tokens_per_expert,
                               const Array& token_in_rank) {
  const stretto_ep_count_args_t args{
      .struct_size = sizeof args,
      .mem_type = memory_of(stream),
      .stream = pointer_of(stream),
      .routing = routing_of(topk_idx, num_experts),
      .send_counts = {tokens_per_rank.data<std::int32_t>(), tokens_per_node.data<std::int32_t>(),
                      tokens_per_expert.data<std::int32_t>(), token_in_rank.data<std::uint8_t>()}};
  return std::make_unique<Request>(team->context, team, [&](ucc_coll_req_h* request) {
    return stretto_ep_count_init(&args, request, team->team);
  });
}

std::unique_ptr<Request> plan(const HandleRef& handle, Stream stream, const Array& topk_idx,
                              std::uint32_t num_experts, int layout, std::uint32_t alignment,
                              std::uint64_t capacity, std::uint64_t max_tokens, std::uint32_t sms,
                              bool drop_overflow, const Array& tokens_per_source,
                              const Array& rows_per_expert, const Array& expert_offsets) {
  const stretto_ep_plan_args_t args{.struct_size = sizeof args,
                                    .mem_type = memory_of(stream),
                                    .sm_budget = sms,
                                    .stream = pointer_of(stream),
                                    .routing = routing_of(topk_idx, num_experts),
                                    .layout = static_cast<stretto_ep_layout_t>(layout),
                                    .expert_alignment = alignment,
                                    .max_tokens = max_tokens,
                                    .capacity = capacity,
                                    .tokens_per_source = tokens_per_source.data<std::int32_t>(),
                                    .rows_per_expert = rows_per_expert.data<std::int32_t>(),
                                    .expert_offsets = expert_offsets.data<std::int64_t>(),
                                    .drop_overflow = drop_overflow};
  return std::make_unique<Request>(handle->team->context, handle, [&](ucc_coll_req_h* request) {
    return stretto_ep_plan_init(&args, &handle->handle, request, handle->team->team);
  });
}

Report report(const Handle& handle) {
  std::vector<std::int32_t> rows_per_expert(handle.local_experts);
  stretto_ep_handle_info_t info{.struct_size = sizeof info,
                                .rows_per_expert = rows_per_expert.data()};
  check(stretto_ep_handle_query(handle.handle, &info));
  return {info.status, info.num_rows, info.dropped_rows, std::move(rows_per_expert)};
}

std::unique_ptr<Request> dispatch(const HandleRef& handle, Stream stream, int phase, const Array& x,
                                  int cast, const Array& scales, const Array& weights,
                                  const Array& recv_x, const Array& recv_scales,
                                  const Array& recv_weights, const Array& recv_experts) {
  // Rows that are not cast are opaque, so bytes serve for every type.
  const bool casts = cast != STRETTO_EP_CAST_NONE;
  const stretto_ep_dispatch_args_t args{
      .struct_size = sizeof args,
      .stream = pointer_of(stream),
      .phase = static_cast<stretto_ep_phase_t>(phase),
      .cast = static_cast<stretto_ep_cast_t>(cast),
      .datatype = casts ? UCC_DT_BFLOAT16 : UCC_DT_UINT8,
      .hidden = x.length(1) * (casts ? 1 : x.element_bytes()),
      .scales_per_row = static_cast<std::uint32_t>(scales.length(1)),
      .with_weights = !weights.is_none(),
      .x = x.data(),
      .scales = scales_of(scales),
      .topk_weights = weights.data<float>(),
      .recv_x = recv_x.data(),
      .recv_scales = scales_of(recv_scales),
      .recv_topk_weights = recv_weights.data<float>(),
      .recv_topk_idx = recv_experts.data()};
  return std::make_unique<Request>(handle->team->context, handle, [&](ucc_coll_req_h* request) {
    return stretto_ep_dispatch_init(&args, request, handle->handle);
  });
}

std::unique_ptr<Request> combine(const HandleRef& handle, Stream stream, int phase,
                                 const Array& rows, ucc_datatype_t datatype, const Array& weights,
                                 const Array& first_bias, const Array& second_bias,
                                 const Array& row_weights, const Array& out,
                                 const Array& out_weights) {
  const stretto_ep_combine_args_t args{.struct_size = sizeof args,
                                       .stream = pointer_of(stream),
                                       .phase = static_cast<stretto_ep_phase_t>(phase),
                                       .weighted = !weights.is_none(),
                                       .datatype = datatype,
                                       .hidden = rows.length(1),
                                       .return_weights = !row_weights.is_none(),
                                       .x = rows.data(),
                                       .topk_weights = weights.data<float>(),
                                       .bias = {first_bias.data(), second_bias.data()},
                                       .row_weights = row_weights.data<float>(),
                                       .out = out.data(),
                                       .out_weights = out_weights.data<float>()};
  return std::make_unique<Request>(handle->team->context, handle, [&](ucc_coll_req_h* request) {
    return stretto_ep_combine_init(&args, request, handle->handle);
  });
}

std::unique_ptr<Request> matmul_reduce_scatter(const TeamRef& team, Stream stream, const Array& a,
                                               const Array& a_scales, const Array& b_transposed,
                                               const Array& b_scales, bool average,
                                               bool fast_accumulation, const Array& out) {
  const stretto_matmul_reduce_scatter_args_t args{
      .struct_size = sizeof args,
      .stream = pointer_of(stream),
      .m = a.length(0),
      .n = b_transposed.length(0),
      .op = average ? UCC_OP_AVG : UCC_OP_SUM,
      .input = a.element_bytes() == 1 ? STRETTO_MATMUL_FP8_E4M3 : STRETTO_MATMUL_BFLOAT16,
      .k = a.length(1),
      .a = operand_of(a, a_scales),
      .b = operand_of(b_transposed, b_scales),
      .fast_accumulation = fast_accumulation,
      .out = out.data()};
  return std::make_unique<Request>(team->context, team, [&](ucc_coll_req_h* request) {
    return stretto_matmul_reduce_scatter_init(&args, request, team->team);
  });
}

void bind_team(py::module_& module) {
  py::class_<BorrowedTeam, TeamRef>(module, "Team")
      .def(py::init([](std::uintptr_t context, std::uintptr_t team, py::object owner) {
        return BorrowedTeam{from_address<ucc_context_h>(context), from_address<ucc_team_h>(team),
                            std::move(owner)};
      }))
      .def("progress", [](const BorrowedTeam& team) { check(ucc_context_progress(team.context)); })
      .def("abort", [](const BorrowedTeam& team,
                       const char* reason) { check(stretto_team_abort(team.team, reason)); })
      .def("note_refusal",
           [](const BorrowedTeam& team, const char* reason) {
             check(stretto_team_note_refusal(team.team, nullptr, UCC_ERR_INVALID_PARAM, reason));
           })
      .def("failure",
           [](const BorrowedTeam& team) {
             const char* message = nullptr;
             stretto_team_status(team.team, &message);
             return std::string(message);
           })
      .def("enable_masking",
           [](const BorrowedTeam& team) { check(stretto_ep_enable_masking(team.team)); })
      .def("mask_rank", [](const BorrowedTeam& team,
                           std::uint32_t rank) { check(stretto_ep_mask_rank(team.team, rank)); })
      .def("masked_ranks",
           [](const BorrowedTeam& team, std::size_t ranks) {
             std::vector<std::int32_t> masked(ranks);
             check(stretto_ep_masked_ranks(team.team, masked.data()));
             return masked;
           })
      .def("count", count, "stream"_a, "topk_idx"_a, "num_experts"_a, "tokens_per_rank"_a,
           "tokens_per_node"_a, "tokens_per_expert"_a, "token_in_rank"_a)
      .def("matmul_reduce_scatter", matmul_reduce_scatter, "stream"_a, "a"_a, "a_scales"_a,
           "b_transposed"_a, "b_scales"_a, "average"_a, "fast_accumulation"_a, "out"_a);
  py::class_<Request>(module, "Request")
      .def_property_readonly("status", [](const Request& request) { return int{request.status()}; })
      .def_property_readonly("error", &Request::error)
      .def("has_ended", &Request::has_ended)
      .def("wait", &Request::wait);
}

void bind_handle(py::module_& module) {
  py::class_<Report>(module, "Report")
      .def_readonly("status", &Report::status)
      .def_readonly("num_rows", &Report::num_rows)
      .def_readonly("dropped_rows", &Report::dropped_rows)
      .def_readonly("rows_per_expert", &Report::rows_per_expert);
  py::class_<Handle, HandleRef>(module, "Handle")
      .def(py::init<TeamRef, std::size_t>())
      .def("report", report)
      .def("plan", plan, "stream"_a, "topk_idx"_a, "num_experts"_a, "layout"_a, "alignment"_a,
           "capacity"_a, "max_tokens"_a, "sms"_a, "drop_overflow"_a, "tokens_per_source"_a,
           "rows_per_expert"_a, "expert_offsets"_a)
      .def("dispatch", dispatch, "stream"_a, "phase"_a, "x"_a, "cast"_a, "scales"_a, "weights"_a,
           "recv_x"_a, "recv_scales"_a, "recv_weights"_a, "recv_experts"_a)
      .def("combine", combine, "stream"_a, "phase"_a, "rows"_a, "datatype"_a, "weights"_a,
           "first_bias"_a, "second_bias"_a, "row_weights"_a, "out"_a, "out_weights"_a);
}

}  // namespace

PYBIND11_MODULE(_ep, module) {
  bind_team(module);
  bind_handle(module);
  bind_memory(module);
  module.attr("BFLOAT16") = UCC_DT_BFLOAT16;
  module.attr("FLOAT16") = UCC_DT_FLOAT16;
  module.attr("FLOAT32") = UCC_DT_FLOAT32;
  module.attr("OK") = int{UCC_OK};
  module.attr("OVERFLOW") = int{UCC_ERR_NO_RESOURCE};
  module.attr("INVALID") = int{UCC_ERR_INVALID_PARAM};
}

}  // namespace stretto::python
