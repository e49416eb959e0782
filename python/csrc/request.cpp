#include "csrc/request.h"

namespace stretto::python {

Request::Request(Team& team, Init init, std::shared_ptr<void> used) {
  ucc_coll_req_h request = nullptr;
  team.check_status(init(&request));
  handle_ = {request, Finalize{std::move(used)}};
}

Request::Request(Team& team, ucc_coll_args_t& call, std::chrono::milliseconds timeout,
                 std::shared_ptr<void> used)
    : Request(
          team,
          [&](ucc_coll_req_h* request) {
            call.mask |= UCC_COLL_ARGS_FIELD_FLAGS;
            call.flags |= UCC_COLL_ARGS_FLAG_TIMEOUT | UCC_COLL_ARGS_FLAG_COUNT_64BIT |
                          UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
            call.timeout = in_seconds(timeout);
            return ucc_collective_init(&call, request, team.handle());
          },
          std::move(used)) {}

void Request::Finalize::operator()(ucc_coll_req_h request) {
  if (ucc_collective_test(request) == UCC_INPROGRESS) {
    // The library still runs it, so what it uses must stay.
    new std::shared_ptr<void>(std::move(used));
  } else {
    ucc_collective_finalize(request);
  }
}

}  // namespace stretto::python
