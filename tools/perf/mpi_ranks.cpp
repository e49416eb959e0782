#include "perf/mpi_ranks.h"

#define OMPI_SKIP_MPICXX 1
#define MPICH_SKIP_MPICXX 1
#include <mpi.h>

namespace {

// No MPI result is tested here: by default an error aborts the job.
ucc_status_t start_allgather(void* mine, void* all, size_t bytes, void* /*info*/, void** request) {
  auto* started = new MPI_Request;
  const int count = static_cast<int>(bytes);
  MPI_Iallgather(mine, count, MPI_BYTE, all, count, MPI_BYTE, MPI_COMM_WORLD, started);
  *request = started;
  return UCC_OK;
}

ucc_status_t test_request(void* request) {
  int done = 0;
  MPI_Test(static_cast<MPI_Request*>(request), &done, MPI_STATUS_IGNORE);
  return done != 0 ? UCC_OK : UCC_INPROGRESS;
}

ucc_status_t free_request(void* request) {
  delete static_cast<MPI_Request*>(request);
  return UCC_OK;
}

unsigned rank_on_machine() {
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  int rank = 0;
  MPI_Comm_rank(machine, &rank);
  MPI_Comm_free(&machine);
  return rank;
}

}  // namespace

void stretto_run_mpi_rank(const stretto::perf::RankMain& rank_main) {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const ucc_oob_coll_t oob{.allgather = start_allgather,
                           .req_test = test_request,
                           .req_free = free_request,
                           .n_oob_eps = static_cast<uint32_t>(size),
                           .oob_ep = static_cast<uint32_t>(rank)};
  if (const int status = rank_main(oob, rank_on_machine()); status != 0) {
    MPI_Abort(MPI_COMM_WORLD, status);
  }
  MPI_Finalize();
}
