#include "layer/job.h"

#include <sched.h>
#include <unistd.h>

#include <cfenv>
#include <cstdio>

#include "layer/communicator.h"
#include "layer/datatype.h"
#include "layer/open_mpi.h"
#include "layer/teams.h"
#include "layer/world_copy.h"

namespace stretto::mpi {
namespace {

// As in each MPI's own UCC support, so that settings mean the same both ways.
#ifdef OPEN_MPI
constexpr const char* variable_prefix = "OMPI";
#else
constexpr const char* variable_prefix = nullptr;
#endif

// Nothing else is in flight during MPI_Init, so the exchange may block.
ucc_status_t allgather(void* mine, void* all, std::size_t bytes, void* comm, void** request) {
  const int count = static_cast<int>(bytes);
  *request = all;
  return original<decltype(PMPI_Allgather)>("Allgather")(mine, count, MPI_BYTE, all, count,
                                                         MPI_BYTE, *static_cast<MPI_Comm*>(comm)) ==
                 MPI_SUCCESS
             ? UCC_OK
             : UCC_ERR_NO_MESSAGE;
}

// A program may have floating-point exceptions trap, and UCX raises some as it starts.
class TrapsOff {
 public:
  TrapsOff() { std::feholdexcept(&saved_); }
  TrapsOff(const TrapsOff&) = delete;
  ~TrapsOff() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

ucc_status_t has_ended(void* /*request*/) { return UCC_OK; }

}  // namespace

Job::Job() {
  PMPI_Comm_dup(MPI_COMM_SELF, &self_);
  PMPI_Comm_set_errhandler(self_, MPI_ERRORS_RETURN);
  PMPI_Comm_group(MPI_COMM_WORLD, &world_group_);
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  PMPI_Comm_size(MPI_COMM_WORLD, &size_);
}

Job::~Job() {
  if (context_ != nullptr) {
    library.ucc_context_destroy(context_);
  }
  if (config_ != nullptr) {
    library.ucc_context_config_release(config_);
  }
  if (library_ != nullptr) {
    library.ucc_finalize(library_);
  }
  PMPI_Group_free(&world_group_);
  PMPI_Comm_free(&self_);
  PMPI_Comm_free(&world_);
}

void Job::start() {
  const TrapsOff traps_off;
  auto* job = new Job;
  const bool has_library = job->open_library();
  double timeout = 600;  // The setting's default, for a rank that could not read it.
  if (has_library) {
    library.stretto_setup_timeout(job->config_, &timeout);
  }
  job->world_ = copy_world(job->world_group_, job->rank_, timeout);
  if (!job->all_ranks_of(job->world_, has_library) ||
      !job->all_ranks_of(job->world_, job->open_context())) {
    if (job->rank_ == 0) {
      std::fputs(
          "stretto-run: the job runs without Stretto, because of the error that was logged\n",
          stderr);
    }
    delete job;
    return;
  }
  list_predefined_datatypes();
  Communicator::start();
  job->is_profiled_ = library.stretto_profile_is_on(job->context_) != 0;
  // A rank could pair a nonblocking call with the large-count form, which the layer does not see.
  job->serves_nonblocking_ = add_progress_hook(job->context_, job->is_thread_safe_) &&
                             find_original("Iallreduce_c") == nullptr;
  running = job;
  // So that a program with only nonblocking collectives is served too.
  Communicator::of(MPI_COMM_WORLD, *job)->team(*job);

  // MPI_Finalize deletes this attribute last, after those whose callbacks may call collectives.
  int key = MPI_KEYVAL_INVALID;
  PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, finish, &key, nullptr);
  PMPI_Comm_set_attr(MPI_COMM_SELF, key, job);
  PMPI_Comm_free_keyval(&key);
}

bool Job::open_library() {
  if (const std::string error = load_library(); !error.empty()) {
    std::fprintf(stderr, "stretto-run: rank %d: %s\n", rank_, error.c_str());
    return false;
  }
  int threads = MPI_THREAD_SINGLE;
  PMPI_Query_thread(&threads);
  is_thread_safe_ = threads >= MPI_THREAD_SERIALIZED;
  const ucc_lib_params_t params{
      .mask = UCC_LIB_PARAM_FIELD_THREAD_MODE,
      .thread_mode = is_thread_safe_ ? UCC_THREAD_MULTIPLE : UCC_THREAD_SINGLE};
  ucc_lib_config_h config = nullptr;
  if (library.ucc_lib_config_read(variable_prefix, nullptr, &config) != UCC_OK) {
    return false;
  }
  const bool is_open =
      library.ucc_lib_config_modify(config, "CALLER", "pmpi") == UCC_OK &&
      library.ucc_init_version(UCC_API_MAJOR, UCC_API_MINOR, &params, config, &library_) == UCC_OK;
  library.ucc_lib_config_release(config);
  return is_open && library.ucc_context_config_read(library_, nullptr, &config_) == UCC_OK;
}

bool Job::open_context() {
  const ucc_context_params_t params{.mask = UCC_CONTEXT_PARAM_FIELD_OOB,
                                    .oob = {.allgather = allgather,
                                            .req_test = has_ended,
                                            .req_free = has_ended,
                                            .coll_info = &world_,
                                            .n_oob_eps = static_cast<std::uint32_t>(size_),
                                            .oob_ep = static_cast<std::uint32_t>(rank_)}};
  return library.ucc_context_create(library_, &params, config_, &context_) == UCC_OK;
}

void Job::reduce_to_greatest(MPI_Comm comm, std::span<std::int64_t> values) const {
  static auto* const iallreduce = original<decltype(PMPI_Iallreduce)>("Iallreduce");
  MPI_Request request = MPI_REQUEST_NULL;
  check(iallreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_INT64_T,
                   MPI_MAX, comm, &request));
  // A new communicator's first call waits here for microseconds, and the end of a job for hours.
  constexpr unsigned polls_before_yielding = 100;
  constexpr unsigned polls_before_sleeping = 1000;
  for (unsigned polls = 0;; ++polls) {
    int has_completed = 0;
    check(PMPI_Test(&request, &has_completed, MPI_STATUS_IGNORE));
    if (has_completed != 0) {
      return;
    }
    if (context_ != nullptr) {
      library.ucc_context_progress(context_);
    }
    if (polls >= polls_before_yielding) {
      polls < polls_before_sleeping ? sched_yield() : usleep(50);
    }
  }
}

void Job::progress_mpi() const {
  int found = 0;
  PMPI_Iprobe(MPI_ANY_SOURCE, 0, world_, &found, MPI_STATUS_IGNORE);
}

void Job::report_profile() {
  if (ucc_team_h team = Communicator::of(MPI_COMM_WORLD, *this)->team(*this)) {
    library.stretto_profile_report(team);
  }
}

int Job::finish(MPI_Comm /*self*/, int /*key*/, void* job, void* /*unused*/) {
  auto* self = static_cast<Job*>(job);
  // This waits for all ranks in any case, since closing a connection needs both ends.
  if (self->all_ranks_of(self->world_, self->is_profiled_)) {
    self->report_profile();
  }
  running = nullptr;
  remove_progress_hook();
  Communicator::finish();
  destroy_all_teams();
  delete self;
  return MPI_SUCCESS;
}

}  // namespace stretto::mpi
