#pragma once

#include <c10/util/FunctionRef.h>
#include <stretto/faults.h>

#include <chrono>
#include <memory>

#include "csrc/team.h"

namespace stretto::python {

// The owner of one of the library's requests: a collective, a message, an expert call or a matmul.
class Request {
 public:
  using Init = c10::function_ref<ucc_status_t(ucc_coll_req_h*)>;

  // `init` makes the request on `team`. `used` is kept alive for as long as the request is.
  Request(Team& team, Init init, std::shared_ptr<void> used = nullptr);
  // A timeout of zero stands for none.
  Request(Team& team, ucc_coll_args_t& call, std::chrono::milliseconds timeout,
          std::shared_ptr<void> used = nullptr);

  ucc_coll_req_h handle() const { return handle_.get(); }
  ucc_status_t status() const { return ucc_collective_test(handle()); }
  bool has_ended() const { return status() != UCC_INPROGRESS; }
  const char* error() const { return stretto_request_error(handle()); }

 private:
  struct Finalize {
    void operator()(ucc_coll_req_h request);
    std::shared_ptr<void> used;
  };

  std::unique_ptr<ucc_coll_req, Finalize> handle_;
};

}  // namespace stretto::python
