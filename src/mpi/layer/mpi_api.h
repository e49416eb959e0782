// MPI's C interface. The layer calls only PMPI_ functions, so that profilers do not see its calls.
#pragma once

#define MPICH_SKIP_MPICXX 1
#define OMPI_SKIP_MPICXX 1
#include <mpi.h>

#include <functional>

#include "interposer/layer.h"

namespace stretto::mpi {

// Set before any wrapper runs. A collective that the layer calls by name would come back to it.
inline stretto_mpi_find_t find_original = nullptr;

template <class Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(find_original(name));
}

// Handles are pointers in Open MPI, and integers in MPICH.
template <class Handle>
std::size_t hash_of_handle(Handle handle) {
  return std::hash<Handle>{}(handle) * 0x9e3779b97f4a7c15 >> 40;
}

// This process's place in a communicator.
struct Membership {
  // Returns MPI's error code.
  int read(MPI_Comm comm) {
    int inter = 0;
    if (const int result = PMPI_Comm_test_inter(comm, &inter); result != MPI_SUCCESS) {
      return result;
    }
    is_inter = inter != 0;
    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_size(comm, &size);
    peers = size;
    return is_inter ? PMPI_Comm_remote_size(comm, &peers) : MPI_SUCCESS;
  }

  bool is_inter = false;
  int rank = 0;
  int size = 0;
  int peers = 0;  // The size, or for an intercommunicator that of the other group.
};

// Thrown where a call has to fail with an error class of MPI.
struct Failure {
  int error_class;
};

inline void check(int result) {
  if (result != MPI_SUCCESS) [[unlikely]] {
    throw Failure{result};
  }
}

}  // namespace stretto::mpi
