// Loads the module for the MPI that has started this process.
#include <dlfcn.h>
#include <stretto/version.h>

#include <cstdlib>

#include "base/error.h"
#include "perf/mpi_ranks.h"

namespace stretto::perf {
namespace {

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

bool started_by_open_mpi() { return is_set("OMPI_COMM_WORLD_RANK") || is_set("PMIX_RANK"); }

void* find_in_module(const char* function) {
  Dl_info place{};
  dladdr(stretto_version(), &place);  // The string lies in libucc.
  const std::string library = place.dli_fname;
  const char* family = started_by_open_mpi() ? "mpi" : "mpich";
  const auto path =
      fmt::format("{}/ucc/libucc_perftest_{}.so", library.substr(0, library.rfind('/')), family);
  // Open MPI's own plug-ins look for its symbols in the global scope.
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (module == nullptr) {
    fail(UCC_ERR_NOT_SUPPORTED, "running under mpirun needs a build --with-{}, and that MPI: {}",
         family, dlerror());
  }
  return dlsym(module, function);
}

}  // namespace

// srun may set PMI_RANK for any program, so --np overrides that.
bool started_by_mpi(bool forks_ranks) {
  return started_by_open_mpi() || (is_set("PMI_RANK") && !forks_ranks);
}

void run_mpi_rank(const RankMain& rank_main) {
  reinterpret_cast<decltype(&stretto_run_mpi_rank)>(find_in_module("stretto_run_mpi_rank"))(
      rank_main);
}

std::unique_ptr<Peer> make_mpi_peer() {
  return std::unique_ptr<Peer>(
      reinterpret_cast<decltype(&stretto_new_mpi_peer)>(find_in_module("stretto_new_mpi_peer"))());
}

}  // namespace stretto::perf
