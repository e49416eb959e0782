#include "api/boundary.h"

#include "api/handles.h"

namespace stretto::api {

ucc_status_t report_failure(const char* function) noexcept {
  const Error error = current_error();
  Logger().error("{}: {}", function, error.what());
  return error.status();
}

Context& context_of(ucc_context_h context) { return not_null(context, "the context"); }

Team& team_of(ucc_team_h team) {
  Team* formed = not_null(team, "the team").team();
  require(formed != nullptr,
          "the team is still forming, failed to form, or does not include this rank");
  return *formed;
}

void check_oob(const ucc_oob_coll_t& oob) {
  require(oob.allgather != nullptr && oob.req_test != nullptr && oob.req_free != nullptr,
          "the OOB lacks one of its three functions");
  require(oob.oob_ep < oob.n_oob_eps, "the OOB's rank {} is not below its size {}", oob.oob_ep,
          oob.n_oob_eps);
}

}  // namespace stretto::api
