#include "layer/serve.h"

#include <utility>

#include "layer/open_mpi.h"
#include "layer/translation.h"

namespace stretto::mpi {
namespace {

// The library has logged the cause.
int error_class_of(ucc_status_t status) {
  switch (status) {
    case UCC_OK:
      return MPI_SUCCESS;
    case UCC_ERR_NO_MEMORY:
      return MPI_ERR_NO_MEM;
    case UCC_ERR_INVALID_PARAM:  // The ranks' calls differ.
      return MPI_ERR_TRUNCATE;
    default:
      return MPI_ERR_OTHER;
  }
}

// Returns null if the MPI is to run the call. That is safe after NOT_SUPPORTED, which all ranks
// get. It is also safe for an allgather or alltoall whose two sides differ in length, which some
// MPIs accept: if only this rank's do, the others wait for it, and the library then fails them.
ucc_coll_req_h init_request(Translation& translation, ucc_team_h team, int ranks) {
  constexpr unsigned all_wait =
      UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLGATHERV | UCC_COLL_TYPE_ALLTOALL;
  constexpr unsigned may_be_shorter =
      UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_SCATTERV;
  ucc_coll_args_t& args = translation.args;
  std::uint64_t* lengths = nullptr;
  if (translation.destination && (args.coll_type & may_be_shorter) != 0) {
    lengths = translation.destination->expect_lengths(
        ranks, args.coll_type == UCC_COLL_TYPE_SCATTERV ? static_cast<int>(args.root) : 0);
  }
  ucc_coll_req_h request = nullptr;
  const ucc_status_t status = library.ucc_collective_init(&args, &request, team);
  if (status == UCC_ERR_NOT_SUPPORTED ||
      (status == UCC_ERR_INVALID_PARAM && (args.coll_type & all_wait) != 0)) {
    return nullptr;
  }
  check(error_class_of(status));
  if (lengths != nullptr) {
    check(error_class_of(library.stretto_request_report_lengths(request, lengths)));
  }
  return request;
}

template <class Body>
int error_code_of(Body body) noexcept {
  try {
    return body();
  } catch (const Failure& failure) {
    return failure.error_class;
  } catch (const std::exception&) {
    return MPI_ERR_NO_MEM;
  }
}

template <class Body>
int raising_errors(MPI_Comm comm, Body body) noexcept {
  const int code = error_code_of(body);
  if (code > MPI_SUCCESS) [[unlikely]] {
    PMPI_Comm_call_errhandler(comm, code);
  }
  return code;
}

// A nonblocking collective, which the caller sees as a generalized request.
class Request {
 public:
  // Returns false if Stretto refuses the call.
  static bool start(Translation translation, ucc_team_h team, int ranks, MPI_Request* handle) {
    std::unique_ptr<Request> request(new Request(std::move(translation)));
    Translation& own = request->translation_;
    if (own.destination) {
      own.destination->hold_datatype();
    }
    own.args.mask |= UCC_COLL_ARGS_FIELD_CB;
    own.args.cb = {on_completion, request.get()};
    request->collective_ = init_request(own, team, ranks);
    if (request->collective_ == nullptr) {
      return false;
    }
    check(PMPI_Grequest_start(on_query, on_free, on_cancel, request.get(), &request->handle_));
    *handle = request->handle_;
    ++open_requests;
    Request* posted = request.release();
    if (const ucc_status_t status = library.ucc_collective_post(posted->collective_);
        status != UCC_OK) {
      on_completion(posted, status);
    }
    return true;
  }

 private:
  explicit Request(Translation translation) : translation_(std::move(translation)) {}

  // This may run inside the MPI's progress, so unpacking is left to `on_query`.
  static void on_completion(void* request, ucc_status_t status) {
    auto& self = *static_cast<Request*>(request);
    self.error_code_ = error_class_of(status);
    library.ucc_collective_finalize(self.collective_);
    --open_requests;
    PMPI_Grequest_complete(self.handle_);
  }

  // MPI_Request_get_status makes the MPI call this more than once.
  static int on_query(void* request, MPI_Status* status) {
    auto& self = *static_cast<Request*>(request);
    if (const auto copy = std::move(self.translation_.destination);
        copy && self.error_code_ == MPI_SUCCESS) {
      self.error_code_ = error_code_of([&] {
        copy->unpack();
        return MPI_SUCCESS;
      });
    }
    status->MPI_SOURCE = MPI_ANY_SOURCE;
    status->MPI_TAG = MPI_ANY_TAG;
    status->MPI_ERROR = self.error_code_;
    PMPI_Status_set_elements(status, MPI_BYTE, 0);
    PMPI_Status_set_cancelled(status, 0);
    return self.error_code_;
  }

  static int on_free(void* request) {
    delete static_cast<Request*>(request);
    return MPI_SUCCESS;
  }

  static int on_cancel(void* /*request*/, int /*is_complete*/) { return MPI_ERR_REQUEST; }

  Translation translation_;
  ucc_coll_req_h collective_ = nullptr;
  MPI_Request handle_ = MPI_REQUEST_NULL;
  int error_code_ = MPI_SUCCESS;
};

}  // namespace

int serve_blocking(const Collective& call, Job& job) noexcept {
  return raising_errors(call.comm, [&] {
    Communicator* communicator = Communicator::of(call.comm, job);
    Translation translation;
    if (communicator == nullptr || !communicator->can_be_served() ||
        !translate(call, *communicator, job, translation)) {
      return left_to_mpi;
    }
    translation.args.flags |= UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY;
    ucc_team_h team = communicator->team(job);
    ucc_coll_req_h request =
        team != nullptr ? init_request(translation, team, communicator->size()) : nullptr;
    if (request == nullptr) {
      return left_to_mpi;
    }
    ucc_status_t status = library.ucc_collective_post(request);
    if (status == UCC_OK) {
      status = job.wait([request] { return ucc_collective_test(request); });
    }
    library.ucc_collective_finalize(request);
    if (status == UCC_OK && translation.destination) {
      translation.destination->unpack();
    }
    if (communicator->is_mpi_due()) {
      job.progress_mpi();
    }
    return error_class_of(status);
  });
}

// Making a team would block. Ranks agree on whether there is one, since their collectives on a
// communicator come in one order.
int serve_nonblocking(const Collective& call, Job& job, MPI_Request* request) noexcept {
  if (!job.serves_nonblocking() || request == nullptr) {
    return left_to_mpi;
  }
  return raising_errors(call.comm, [&] {
    Communicator* communicator = Communicator::of(call.comm, job);
    Translation translation;
    return communicator != nullptr && communicator->has_team() &&
                   translate(call, *communicator, job, translation) &&
                   Request::start(std::move(translation), communicator->team(job),
                                  communicator->size(), request)
               ? MPI_SUCCESS
               : left_to_mpi;
  });
}

}  // namespace stretto::mpi
