#include "csrc/team.h"

#include <c10/util/ScopeExit.h>
#include <stretto/faults.h>

#include "csrc/context.h"
#include "csrc/error.h"
#include "csrc/store_oob.h"
#include "csrc/waiting.h"
#include "gpu/memory.h"

namespace stretto::python {

Team::Team(c10::intrusive_ptr<c10d::Store> store, const std::string& name, int rank, int size,
           std::chrono::milliseconds timeout, const Team* parent)
    : rank_(rank), size_(size), timeout_(timeout) {
  ucc_context_h owner = context();
  StoreOob exchange(std::move(store), name, rank, size, timeout);
  const ucc_team_params_t params{.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = exchange.as_oob()};
  ucc_team_h forming = nullptr;
  check(ucc_team_create_post(&owner, 1, &params, &forming));
  handle_.reset(forming);
  wait_until(owner, [&] {
    const ucc_status_t status = ucc_team_create_test(forming);
    exchange.rethrow_failure();
    check(status);
    if (parent != nullptr) {
      parent->check_health();
    }
    return status == UCC_OK;
  });
  wait_for_all();
}

// The rank that serves the store must not leave while others still read from it.
void Team::wait_for_all() const {
  ucc_coll_args_t args{.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                       .coll_type = UCC_COLL_TYPE_BARRIER,
                       .flags = UCC_COLL_ARGS_FLAG_TIMEOUT,
                       .timeout = in_seconds(timeout_)};
  ucc_coll_req_h request = nullptr;
  check(ucc_collective_init(&args, &request, handle()));
  const auto has_ended = [&] { return ucc_collective_test(request) != UCC_INPROGRESS; };
  const auto finalize = c10::make_scope_exit([&] {
    while (!has_ended()) {
      stretto_team_abort(handle(), "forming the team was interrupted");
      ucc_context_progress(context());
    }
    ucc_collective_finalize(request);
  });
  check(ucc_collective_post(request));
  wait_until(context(), has_ended);
  check_outcome(request);
}

void Team::abort(const std::string& reason) const {
  check(stretto_team_abort(handle(), reason.c_str()));
}

void Team::check_health() const {
  const char* cause = nullptr;
  if (stretto_team_status(handle(), &cause) != UCC_OK) {
    C10_THROW_ERROR(DistBackendError, cause);
  }
}

void Team::Destroy::operator()(ucc_team_h team) const {
  if (!is_forked_child()) {
    empty_pools();
    ucc_team_destroy(team);
  }
}

}  // namespace stretto::python
