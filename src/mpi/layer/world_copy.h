// The first thing that the ranks' layers do together, which shows that every rank has one.
#pragma once

#include "layer/mpi_api.h"

namespace stretto::mpi {

// Collective over MPI_COMM_WORLD. No collective of a rank without the layer can receive its
// messages, and the process exits if such a rank keeps it waiting for `timeout` seconds.
MPI_Comm copy_world(MPI_Group world_group, int rank, double timeout);

}  // namespace stretto::mpi
