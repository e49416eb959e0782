#include <stretto/ep.h>

#include "api/ep_arguments.h"
#include "api/sized_struct.h"
#include "base/hash.h"

namespace stretto::api {

template <>
inline constexpr std::size_t first_size<stretto_ep_plan_args_t> =
    offsetof(stretto_ep_plan_args_t, timeout_seconds);
template <>
inline constexpr std::size_t first_size<stretto_ep_dispatch_args_t> =
    offsetof(stretto_ep_dispatch_args_t, recv_scales_slab_stride);
template <>
inline constexpr std::size_t first_size<stretto_ep_combine_args_t> =
    offsetof(stretto_ep_combine_args_t, topk_idx);

namespace {

CoreTeam& team_of_live(stretto_ep_handle_h handle) {
  require(not_null(handle, "handle").is_live(), "the handle has been destroyed");
  return team_of(handle->owner);
}

template <class... Values>
std::uint32_t signature_of(const Values&... values) {
  return static_cast<std::uint32_t>(hash_of(static_cast<std::uint64_t>(values)...));
}

std::uint32_t plan_signature(const stretto_ep_plan_args_t& plan) {
  return signature_of(Op::plan, plan.mem_type, plan.routing.top_k, plan.routing.num_experts,
                      plan.layout, plan.expert_alignment, plan.max_tokens, plan.drop_overflow != 0,
                      plan.deferred != 0);
}

Call make_call(Op op, const Team& team, ucc_memory_type_t mem_type, void* stream) {
  Call call;
  call.op = op;
  call.memory = static_cast<MemoryKind>(mem_type);
  call.persistent = true;
  call.group = team.everyone();
  call.agreed_size = unlimited;
  if (call.memory == MemoryKind::cuda) {
    call.named_stream = stream;
  }
  return call;
}

// `signature` covers what ranks must agree on, apart from the plan.
std::unique_ptr<Task> make_task(Op op, std::unique_ptr<ep::HandleCall> details, void* stream,
                                std::uint32_t signature) {
  const ep::Handle& handle = details->handle;
  Call call = make_call(op, handle.team, handle.plan.mem_type, stream);
  if (handle.plan.max_tokens != 0) {
    call.agreed_size = handle.plan.max_tokens;
  }
  call.signature = signature_of(op, plan_signature(handle.plan), handle.masks, signature);
  call.timeout_seconds = handle.plan.timeout_seconds;
  call.bound_to = handle.transport;
  call.details = std::move(details);
  return handle.team.make_task(std::make_unique<Call>(std::move(call)));
}

}  // namespace
}  // namespace stretto::api

using namespace stretto;
using namespace stretto::api;

STRETTO_EXPORT ucc_status_t stretto_ep_count_init(const stretto_ep_count_args_t* args,
                                                  ucc_coll_req_h* request, ucc_team_h team) {
  return guarded(__func__, [&] {
    CoreTeam& ranks = team_of(team);
    ucc_coll_req_h& result = not_null(request, "request");
    const Context::Entered entered(ranks.context());
    auto details = std::make_unique<ep::CountCall>();
    details->args = read_sized(args, "args");
    check_count(details->args, ranks);
    Call call = make_call(Op::count, ranks, details->args.mem_type, details->args.stream);
    call.details = std::move(details);
    result = ranks.make_task(std::make_unique<Call>(std::move(call))).release();
  });
}

STRETTO_EXPORT ucc_status_t stretto_ep_plan_init(const stretto_ep_plan_args_t* args,
                                                 stretto_ep_handle_h* handle,
                                                 ucc_coll_req_h* request, ucc_team_h team) {
  return guarded(__func__, [&] {
    CoreTeam& ranks = team_of(team);
    init_in_order(ranks, [&] {
      not_null(handle, "handle");
      not_null(request, "request");
      stretto_ep_plan_args_t plan = read_sized(args, "args");
      check_plan(plan, ranks);
      auto made = std::make_unique<ep::Handle>(team, ranks, plan);
      made->masks = ranks.outlives_losses();
      auto task = make_task(Op::plan, std::make_unique<ep::HandleCall>(*made), plan.stream, 0);
      made->transport = &task->transport_team();
      *request = task.release();
      *handle = made.release();
    });
  });
}

STRETTO_EXPORT ucc_status_t stretto_ep_handle_query(stretto_ep_handle_h handle,
                                                    stretto_ep_handle_info_t* info) {
  return guarded(__func__, [&] {
    const Context::Entered entered(team_of_live(handle).context());
    const std::size_t size = struct_size_of(info, "info");
    require(handle->routes != nullptr, "the handle's plan has not been posted");
    *info = {.struct_size = size, .rows_per_expert = info->rows_per_expert};
    handle->routes->describe(*info);
    handle->queried_rows = info->num_rows;
  });
}

STRETTO_EXPORT ucc_status_t stretto_ep_handle_destroy(stretto_ep_handle_h handle) {
  return guarded(__func__, [&] {
    const Context::Entered entered(team_of_live(handle).context());
    require(handle->live_calls == 0, "the handle still has {} requests: finalize them first",
            handle->live_calls);
    delete handle;
  });
}

STRETTO_EXPORT ucc_status_t stretto_ep_dispatch_init(const stretto_ep_dispatch_args_t* args,
                                                     ucc_coll_req_h* request,
                                                     stretto_ep_handle_h handle) {
  return guarded(__func__, [&] {
    init_in_order(team_of_live(handle), [&] {
      ucc_coll_req_h& result = not_null(request, "request");
      auto details = std::make_unique<ep::DispatchCall>(*handle);
      stretto_ep_dispatch_args_t& mine = details->args = read_sized(args, "args");
      details->format = check_dispatch(mine, *handle);
      details->scale_gaps = check_received_scales(mine, details->format, *handle);
      const std::uint32_t signature =
          signature_of(mine.phase, mine.cast, mine.datatype, mine.hidden, mine.scales_per_row,
                       mine.with_weights != 0);
      result = make_task(Op::dispatch, std::move(details), mine.stream, signature).release();
    });
  });
}

STRETTO_EXPORT ucc_status_t stretto_ep_combine_init(const stretto_ep_combine_args_t* args,
                                                    ucc_coll_req_h* request,
                                                    stretto_ep_handle_h handle) {
  return guarded(__func__, [&] {
    init_in_order(team_of_live(handle), [&] {
      ucc_coll_req_h& result = not_null(request, "request");
      auto details = std::make_unique<ep::CombineCall>(*handle);
      const stretto_ep_combine_args_t& mine = details->args = read_sized(args, "args");
      details->format = check_combine(mine, *handle);
      const std::uint32_t signature = signature_of(mine.phase, mine.weighted != 0, mine.datatype,
                                                   mine.hidden, mine.return_weights != 0);
      result = make_task(Op::combine, std::move(details), mine.stream, signature).release();
    });
  });
}
