#include "layer/world_copy.h"

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <system_error>
#include <thread>
#include <utility>

namespace stretto::mpi {
namespace {

void watch_copy(const std::future<void>& copied, int rank, double timeout) {
  const auto ends_within = [&](double seconds) {
    constexpr double longest = 1e9;  // The clock cannot hold inf.
    return copied.wait_for(std::chrono::duration<double>(std::min(seconds, longest))) ==
           std::future_status::ready;
  };
  constexpr const char* advice = "Do all ranks run under stretto-run, from one install?";
  constexpr double seconds_of_silence = 20;
  if (timeout > seconds_of_silence) {
    if (ends_within(seconds_of_silence)) {
      return;
    }
    std::fprintf(stderr, "stretto-run: rank %d is still waiting in MPI_Init. %s\n", rank, advice);
    timeout -= seconds_of_silence;
  }
  if (!ends_within(timeout)) {
    std::fprintf(stderr,
                 "stretto-run: rank %d ends the job, because some rank did not join it in MPI_Init "
                 "within UCC_SETUP_TIMEOUT. %s\n",
                 rank, advice);
    std::_Exit(EXIT_FAILURE);  // This thread may not call the MPI.
  }
}

// A duplicate would be a collective on MPI_COMM_WORLD, and so would match the program's first one.
MPI_Comm create_by_tag(MPI_Group group) {
  MPI_Comm copy = MPI_COMM_NULL;
  // Open MPI sends ordinary messages with the tag, and MPI_ANY_TAG passes over only negative ones.
  // Its own collectives count down from near zero.
  if (auto* checks_arguments = static_cast<bool*>(dlsym(RTLD_DEFAULT, "ompi_mpi_param_check"))) {
    constexpr int negative_tag = -(1 << 28);
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    PMPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
    PMPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    const bool checked = std::exchange(*checks_arguments, false);
    const int result = PMPI_Comm_create_group(MPI_COMM_WORLD, group, negative_tag, &copy);
    *checks_arguments = checked;
    PMPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    if (result == MPI_SUCCESS) {
      PMPI_Comm_set_errhandler(copy, handler);
    }
    PMPI_Errhandler_free(&handler);
    if (result == MPI_SUCCESS) {  // A build may have been configured always to check.
      return copy;
    }
  }
  constexpr int unusual_tag = 29'443;
  PMPI_Comm_create_group(MPI_COMM_WORLD, group, unusual_tag, &copy);
  return copy;
}

}  // namespace

// MPI_Comm_create_group has no nonblocking form, so a thread keeps the time.
MPI_Comm copy_world(MPI_Group world_group, int rank, double timeout) {
  std::promise<void> copied;
  std::jthread watchdog;
  try {
    watchdog = std::jthread(watch_copy, copied.get_future(), rank, timeout);
  } catch (const std::system_error& error) {
    std::fprintf(stderr, "stretto-run: rank %d has no thread to limit its wait in MPI_Init: %s\n",
                 rank, error.what());
  }
  MPI_Comm copy = create_by_tag(world_group);
  copied.set_value();
  return copy;
}

}  // namespace stretto::mpi
