#include "ep/request.h"

namespace stretto::python {

Request::Request(ucc_context_h context, std::shared_ptr<void> owner,
                 c10::function_ref<ucc_status_t(ucc_coll_req_h*)> init)
    : context_(context), owner_(std::make_unique<std::shared_ptr<void>>(std::move(owner))) {
  const pybind11::gil_scoped_release released;
  check(init(&request_));
  if (const ucc_status_t status = ucc_collective_post(request_); status != UCC_OK) {
    ucc_collective_finalize(request_);
    check(status);
  }
}

Request::~Request() {
  if (has_ended()) {
    ucc_collective_finalize(request_);
  } else {
    // The library still runs it, so its handle and team must stay.
    static_cast<void>(owner_.release());  // NOLINT(bugprone-unused-return-value)
  }
}

bool Request::wait(double seconds) const {
  const Clock::time_point start = Clock::now();
  wait_until(context_, [&] {
    return has_ended() || Clock::now() - start > std::chrono::duration<double>(seconds);
  });
  return has_ended();
}

}  // namespace stretto::python
