// The life of a request, of whatever kind.
#include <stretto/request.h>

#include "api/handles.h"
#include "api/mpi_components.h"
#include "api/translate.h"

using namespace stretto;
using namespace stretto::api;

namespace stretto::api {

Task& postable_task_of(ucc_coll_req_h request) {
  Task& task = task_of(request);
  const ucc_status_t status = ucc_collective_test(request);
  require(status != UCC_INPROGRESS, "the request is in progress already");
  require(status == UCC_OPERATION_INITIALIZED || task.call().persistent,
          "the request has run, and only a persistent one can be posted again");
  return task;
}

namespace {

// What most calls keep to. Any other bit takes the slower way below.
constexpr std::uint64_t usual_fields = UCC_COLL_ARGS_FIELD_FLAGS | UCC_COLL_ARGS_FIELD_TAG |
                                       UCC_COLL_ARGS_FIELD_CB | UCC_COLL_ARGS_FIELD_ACTIVE_SET;
constexpr std::uint64_t usual_flags = call_flags & ~std::uint64_t{UCC_COLL_ARGS_FLAG_PERSISTENT};

// MPI offers every call, and runs the refused ones itself, so a refusal is only traced.
[[gnu::cold, gnu::noinline]] void trace_refusal(const CoreTeam& team, const char* cause) {
  team.core_context().trace().info("refused: {}", cause);
  remember_error(cause);
}

bool is_for_mpi_component(const CoreTeam& team) {
  return team.context().caller().is_mpi_component();
}

// Null as for `make_task`.
std::unique_ptr<Task> route(Translation translation, CoreTeam& team) {
  // Upstream completes these without counting them.
  if (translation.call->moves_nothing && is_for_mpi_component(team)) [[unlikely]] {
    trace_refusal(team, "a call without data is left to the MPI");
    return nullptr;
  }
  const Op op = translation.call->op;
  try {
    return team.staging() != nullptr
               ? team.staging()->make_task(std::move(translation.call), translation.kind_is_known)
               : team.make_task(std::move(translation.call));
  } catch (const Error& error) {
    // The user's rules refuse it on every rank that offers it. All ranks offer a reduction or none.
    if (error.status() != UCC_ERR_NOT_SUPPORTED || reduces(op) || !is_for_mpi_component(team)) {
      throw;
    }
    trace_refusal(team, error.what());
    return nullptr;
  }
}

// Upstream runs its one-sided algorithm only for a call like this, and gives any other the usual
// meaning.
const Candidate* one_sided_choice(const ucc_coll_args_t& args, const CoreTeam& team) {
  const bool has_flags = (args.mask & UCC_COLL_ARGS_FIELD_FLAGS) != 0;
  if (number_in(args.coll_type) != UCC_COLL_TYPE_ALLTOALLV ||
      (args.mask & UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER) == 0 ||
      (has_flags && (args.flags & UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS) == 0) ||
      (flags_of(args) & UCC_COLL_ARGS_FLAG_IN_PLACE) != 0) {
    return nullptr;
  }
  const unsigned declared = number_in(args.dst.info_v.mem_type);
  const MemoryKind memory = declared < UCC_MEMORY_TYPE_UNKNOWN
                                ? static_cast<MemoryKind>(declared)
                                : team.context().classify(args.dst.info_v.buffer);
  const Candidate* choice = team.selection().choose_one_sided(memory);
  if (choice != nullptr && memory != MemoryKind::host) {
    fail(UCC_ERR_NOT_SUPPORTED, "a one-sided alltoallv takes host memory only");
  }
  return choice;
}

[[gnu::noinline]] Task* make_unusual_task(const ucc_coll_args_t& args, ucc_team& handle) {
  CoreTeam& team = *handle.team();
  const ucc_context& context = handle.owner;
  context.version.refuse_unknown("ucc_coll_args_t::mask", args.mask, call_fields);
  context.version.refuse_unknown("ucc_coll_args_t::flags", flags_of(args), call_flags);

  const Candidate* one_sided = one_sided_choice(args, team);
  Translation translation =
      one_sided != nullptr
          ? translate_one_sided(args, team, handle.order,
                                context.mappings.segment_of_destination(args, team.rank()))
          : translate(args, team, handle.order);
  Call& call = *translation.call;
  if (one_sided == nullptr) {
    context.mappings.check_buffers(args, call, team.rank());
  }
  handle.order.label(call, (args.mask & UCC_COLL_ARGS_FIELD_TAG) != 0, team);
  std::unique_ptr<Task> task =
      one_sided != nullptr
          ? team.adopt(team.make_chosen_task(one_sided, call), std::move(translation.call))
          : route(std::move(translation), team);
  if (task) {
    handle.order.count(task->call(), team);
  }
  return task.release();
}

// Null for a refused call that must not be counted, since an MPI's component may not have offered
// it on every rank.
Task* make_collective_task(const ucc_coll_args_t& args, ucc_team& handle, CoreTeam& team) {
  if (is_for_mpi_component(team) && is_left_to_mpi(args)) [[unlikely]] {
    trace_refusal(team, "scatter and in-place alltoall(v) are left to the MPI");
    return nullptr;
  }
  if ((args.mask & ~usual_fields) != 0 || (flags_of(args) & ~usual_flags) != 0 ||
      !handle.order.posts_in_order()) [[unlikely]] {
    return make_unusual_task(args, handle);
  }
  const auto key =
      handle.cache.is_off() ? std::nullopt : RequestCache::key_of(args, handle.order.fallbacks());
  if (Task* cached = key ? handle.cache.take(*key, args) : nullptr) {
    return cached;
  }
  Task* task = route(translate(args, team, handle.order), team).release();
  if (key && task != nullptr) {
    handle.cache.offer(*key, *task);
  }
  return task;
}

// An MPI runs what is not supported by itself, and makes progress meanwhile. It does so all the
// time, so it is spared the lock that a progress thread would add to each of its calls.
[[gnu::cold, gnu::noinline]] void note_refusal(const ucc_coll_args_t* args, ucc_team& handle,
                                               const Error& cause) {
  CoreTeam& team = *handle.team();
  const bool is_mpi = handle.owner.caller().is_mpi();
  const bool goes_on =
      is_mpi || (cause.status() == UCC_ERR_NOT_SUPPORTED && !handle.owner.thread_safe());
  team.note_refusal(args != nullptr ? domain_of_refused(*args, team, handle.order) : 0, cause,
                    goes_on);
  // An active set's call is not made by all ranks.
  if (is_mpi && args != nullptr && (args->mask & UCC_COLL_ARGS_FIELD_ACTIVE_SET) == 0) {
    handle.order.count_fallback();
  }
}

}  // namespace
}  // namespace stretto::api

// These three are most of a short call's cost, so all that they call is compiled into them.
[[gnu::flatten]] STRETTO_EXPORT ucc_status_t ucc_collective_init(ucc_coll_args_t* args,
                                                                 ucc_coll_req_h* request,
                                                                 ucc_team_h team) {
  return guarded(__func__, [&] {
    CoreTeam& formed = team_of(team);
    const Context::Entered entered(formed.context());
    try {
      ucc_coll_req_h& result = not_null(request, "request");
      Task* task = make_collective_task(not_null(args, "args"), *team, formed);
      if (task == nullptr) [[unlikely]] {
        return UCC_ERR_NOT_SUPPORTED;
      }
      formed.refusals().note_init(task->call().domain);
      result = task;
      return UCC_OK;
    } catch (...) {
      const Error error = current_error();
      note_refusal(args, *team, error);
      if (error.status() != UCC_ERR_NOT_SUPPORTED) {
        throw;
      }
      trace_refusal(formed, error.what());
      return error.status();
    }
  });
}

[[gnu::flatten]] STRETTO_EXPORT ucc_status_t ucc_collective_post(ucc_coll_req_h request) {
  return guarded(__func__, [&] {
    Task& task = postable_task_of(request);
    task.order_plainly();
    core_of(task.team().context()).scheduler().post(task);
  });
}

STRETTO_EXPORT ucc_status_t ucc_collective_init_and_post(ucc_coll_args_t* args,
                                                         ucc_coll_req_h* request, ucc_team_h team) {
  const ucc_status_t status = ucc_collective_init(args, request, team);
  return status == UCC_OK ? ucc_collective_post(*request) : status;
}

[[gnu::flatten]] STRETTO_EXPORT ucc_status_t ucc_collective_finalize(ucc_coll_req_h request) {
  return guarded(__func__, [&] {
    Task& task = task_of(request);
    require(ucc_collective_test(request) != UCC_INPROGRESS, "the request is in progress");
    auto& context = static_cast<ucc_context&>(task.team().context());
    {
      const Context::Entered entered(context);
      task.is_cached() ? task.retire() : delete &task;
      if (context.destroyed_teams.empty()) [[likely]] {
        return;
      }
    }
    context.free_destroyed();
  });
}

STRETTO_EXPORT ucc_status_t stretto_request_choice(ucc_coll_req_h request, const char** transport,
                                                   const char** algorithm) {
  return guarded(__func__, [&] {
    not_null(transport, "transport") = task_of(request).transport().name().data();
    not_null(algorithm, "algorithm") = task_of(request).algorithm().name.data();
  });
}
