#include "layer/world_copy.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <system_error>
#include <thread>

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
  // A duplicate would be a collective on MPI_COMM_WORLD, and so would match the program's first
  // one.
  constexpr int unusual_tag = 29'443;
  MPI_Comm copy = MPI_COMM_NULL;
  PMPI_Comm_create_group(MPI_COMM_WORLD, world_group, unusual_tag, &copy);
  copied.set_value();
  return copy;
}

}  // namespace stretto::mpi
