/* One MPI collective call, checked against a plain reference. */
#ifndef TRIAL_H_
#define TRIAL_H_

#include <mpi.h>
#include <stdbool.h>

enum { most_ranks = 8 };

typedef enum {
  allgather,
  allgatherv,
  allreduce,
  alltoall,
  alltoallv,
  barrier,
  bcast,
  gather,
  gatherv,
  reduce,
  reduce_scatter_block,
  reduce_scatter,
  scatter,
  scatterv,
  collective_count
} Collective;

/* A type from `float_type` on takes only the reductions before `land`. */
typedef enum { int8, uint16, int32, int64, uint64, float_type, double_type, type_count } Type;
typedef enum { sum, prod, min, max, land, lor, lxor, band, bor, bxor, reduction_count } Reduction;

typedef struct {
  MPI_Comm comm;
  Collective collective;
  Type type;
  Reduction reduction;
  int count; /* For each rank. The v-collectives vary it, down to zero. */
  bool in_place;
  bool nonblocking;
  unsigned seed; /* Picks the data, the root and the uneven counts. */
} Plan;

typedef struct Trial Trial;

/* Makes the call. A nonblocking one is still open afterwards. */
Trial* start_trial(Plan plan);

/* Waits for the call, and aborts the job unless its result is right. */
void finish_trial(Trial* trial);

/* UCC's name for it, as a trace spells it. */
const char* traced_name(Collective collective);

_Noreturn void abort_trial(const Plan* plan, const char* complaint);

#endif
