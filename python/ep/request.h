// Owners of the library's teams and requests.
#pragma once

#include <pybind11/pybind11.h>
#include <stretto/faults.h>

#include <memory>
#include <string>

#include "csrc/error.h"
#include "csrc/waiting.h"

namespace stretto::python {

// A team that belongs to the Python object `owner`, which this keeps alive.
struct BorrowedTeam {
  ucc_context_h context;
  ucc_team_h team;
  pybind11::object owner;
};

// A posted request.
class Request {
 public:
  // `init` makes the request, which needs `owner` for as long as it lives. A team's first call on a
  // GPU blocks, so other threads may run meanwhile.
  Request(ucc_context_h context, std::shared_ptr<void> owner,
          c10::function_ref<ucc_status_t(ucc_coll_req_h*)> init);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request();

  ucc_status_t status() const { return ucc_collective_test(request_); }
  bool has_ended() const { return status() != UCC_INPROGRESS; }
  // Returns whether the request ended within `seconds`.
  bool wait(double seconds) const;
  std::string error() const { return stretto_request_error(request_); }

 private:
  ucc_context_h context_;
  std::unique_ptr<std::shared_ptr<void>> owner_;
  ucc_coll_req_h request_ = nullptr;
};

}  // namespace stretto::python
