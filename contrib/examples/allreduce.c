/* Sums the numbers of all ranks. docs/quick-start.md builds it and walks through it. */
#include "mpi_team.h"

int main(void) {
  mpi_team_t world;
  open_team(&world);

  int32_t mine = world.rank + 1;
  int32_t sum = 0;
  ucc_coll_args_t args = {.coll_type = UCC_COLL_TYPE_ALLREDUCE,
                          .src.info = {&mine, 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
                          .dst.info = {&sum, 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
                          .op = UCC_OP_SUM};
  ucc_coll_req_h request;
  check(ucc_collective_init(&args, &request, world.team));
  complete(&world, request);
  printf("rank %d of %d: the sum is %d\n", world.rank, world.size, sum);

  close_team(&world);
  return 0;
}
