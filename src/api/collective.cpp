// The life of a request, of whatever kind.
#include <stretto/request.h>

#include "api/handles.h"
#include "api/translate.h"
#include "core/staging/router.h"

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

}  // namespace stretto::api

// These three are most of a short call's cost, so all that they call is compiled into them.
[[gnu::flatten]] STRETTO_EXPORT ucc_status_t ucc_collective_init(ucc_coll_args_t* args,
                                                                 ucc_coll_req_h* request,
                                                                 ucc_team_h team) {
  return guarded(__func__, [&] {
    ucc_coll_req_h& result = not_null(request, "request");
    Team& formed = team_of(team);
    const Context::Entered entered(formed.context());
    try {
      const bool is_unordered = team->ordering % 2 == UCC_COLLECTIVE_POST_UNORDERED;
      auto [call, kind_is_known] = translate(not_null(args, "args"), formed, is_unordered);
      Router* router = formed.router();
      result = (router != nullptr ? router->make_task(std::move(call), kind_is_known)
                                  : formed.make_task(std::move(call)))
                   .release();
      return UCC_OK;
    } catch (const Error& error) {
      if (error.status() != UCC_ERR_NOT_SUPPORTED) {
        throw;
      }
      // MPI offers every call, and runs the refused ones itself, so this is only traced.
      formed.context().trace().info("refused: {}", error.what());
      remember_error(error.what());
      return error.status();
    }
  });
}

[[gnu::flatten]] STRETTO_EXPORT ucc_status_t ucc_collective_post(ucc_coll_req_h request) {
  return guarded(__func__, [&] {
    Task& task = postable_task_of(request);
    task.order_plainly();
    task.team().context().scheduler().post(task);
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
    const Context::Entered entered(context);
    delete &task;
    if (!context.destroyed_teams.empty()) [[unlikely]] {
      context.free_destroyed_teams();
    }
  });
}

STRETTO_EXPORT ucc_status_t stretto_request_choice(ucc_coll_req_h request, const char** transport,
                                                   const char** algorithm) {
  return guarded(__func__, [&] {
    not_null(transport, "transport") = task_of(request).transport().name().data();
    not_null(algorithm, "algorithm") = task_of(request).algorithm().name.data();
  });
}
