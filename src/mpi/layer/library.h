// The functions of libucc.so.1 that the layer calls. It does not link them, because an MPI that was
// built with UCC has loaded another library of that name, whose functions would come first.
#pragma once

#include <stretto/faults.h>
#include <stretto/profile.h>
#include <stretto/request.h>

#include <string>

#define STRETTO_MPI_LIBRARY_FUNCTIONS(X) \
  X(stretto_profile_add);                \
  X(stretto_profile_clock);              \
  X(stretto_profile_is_on);              \
  X(stretto_profile_report);             \
  X(stretto_request_report_lengths);     \
  X(stretto_setup_timeout);              \
  X(stretto_team_status);                \
  X(ucc_collective_finalize);            \
  X(ucc_collective_init);                \
  X(ucc_collective_post);                \
  X(ucc_context_config_read);            \
  X(ucc_context_config_release);         \
  X(ucc_context_create);                 \
  X(ucc_context_destroy);                \
  X(ucc_context_progress);               \
  X(ucc_finalize);                       \
  X(ucc_init_version);                   \
  X(ucc_lib_config_modify);              \
  X(ucc_lib_config_read);                \
  X(ucc_lib_config_release);             \
  X(ucc_team_create_post);               \
  X(ucc_team_create_test);               \
  X(ucc_team_destroy)

namespace stretto::mpi {

struct Library {
#define STRETTO_MPI_DECLARE(name) decltype(&::name) name = nullptr
  STRETTO_MPI_LIBRARY_FUNCTIONS(STRETTO_MPI_DECLARE);
#undef STRETTO_MPI_DECLARE
};

inline Library library;

// Fills in `library`. Returns why it could not, or an empty string.
std::string load_library();

}  // namespace stretto::mpi
