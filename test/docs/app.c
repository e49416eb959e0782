/* The ./app of the manual. It fails unless it gets the right sum, and has Stretto loaded. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stddef.h>

int main(int argc, char** argv) {
  int sum = 1;
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Finalize();
  return sum != ranks || dlsym(RTLD_DEFAULT, "stretto_version") == NULL;
}
