/* Two ranks make one call, which neither can end without the other, or without a stray message. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm world = MPI_COMM_WORLD, copy = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Comm_group(world, &group);
  int rank = 0;
  MPI_Comm_rank(world, &rank);
  static int values[4096];
  const char* call = argv[1];
  if (strcmp(call, "allreduce") == 0) {
    MPI_Allreduce(MPI_IN_PLACE, values, 1, MPI_INT, MPI_SUM, world);
  } else if (strcmp(call, "iallreduce") == 0) {
    MPI_Iallreduce(MPI_IN_PLACE, values, 1, MPI_INT, MPI_SUM, world, &request);
  } else if (strcmp(call, "ibcast") == 0) {
    MPI_Ibcast(values, 4096, MPI_INT, 1 - rank, world, &request);
  } else if (strcmp(call, "dup") == 0) {
    MPI_Comm_dup(world, &copy);
  } else if (strcmp(call, "idup") == 0) {
    MPI_Comm_idup(world, &copy, &request);
  } else if (strcmp(call, "create_group") == 0) {
    MPI_Comm_create_group(world, group, 0, &copy);
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  printf("rank %d went on after %s, with %d\n", rank, call, values[0]);
  fflush(stdout);
  return MPI_Finalize();
}
