#include "trial.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* No datum or result has this value. It fills the gaps between blocks, and a margin after them. */
enum { untouched = 127, margin = 3 };

static const struct {
  const char* name;
  bool src_blocks; /* Whether the buffer has a block for each rank. */
  bool dst_blocks;
  bool uneven;
  bool reduces;
  enum { unrooted, from_root, to_root } rooting;
} shapes[collective_count] = {
    [allgather] = {"allgather", .dst_blocks = true},
    [allgatherv] = {"allgatherv", .dst_blocks = true, .uneven = true},
    [allreduce] = {"allreduce", .reduces = true},
    [alltoall] = {"alltoall", .src_blocks = true, .dst_blocks = true},
    [alltoallv] = {"alltoallv", .src_blocks = true, .dst_blocks = true, .uneven = true},
    [barrier] = {"barrier", .rooting = unrooted},
    [bcast] = {"bcast", .rooting = from_root},
    [gather] = {"gather", .dst_blocks = true, .rooting = to_root},
    [gatherv] = {"gatherv", .dst_blocks = true, .uneven = true, .rooting = to_root},
    [reduce] = {"reduce", .reduces = true, .rooting = to_root},
    [reduce_scatter_block] = {"reduce_scatter", .src_blocks = true, .reduces = true},
    [reduce_scatter] = {"reduce_scatterv", .src_blocks = true, .uneven = true, .reduces = true},
    [scatter] = {"scatter", .src_blocks = true, .rooting = from_root},
    [scatterv] = {"scatterv", .src_blocks = true, .uneven = true, .rooting = from_root},
};

#define SHAPE(trial) (shapes[(trial)->plan.collective])

typedef struct {
  void* data;
  int length;
  int blocks;
  int counts[most_ranks];
  int displacements[most_ranks];
} Buffer;

struct Trial {
  Plan plan;
  int rank;
  int size;
  int root;
  bool has_input;
  bool has_output;
  bool in_place;
  Buffer src;
  Buffer dst;
  MPI_Request request;
};

const char* traced_name(Collective collective) { return shapes[collective].name; }

void abort_trial(const Plan* plan, const char* complaint) {
  int rank;
  int size;
  MPI_Comm_rank(plan->comm, &rank);
  MPI_Comm_size(plan->comm, &size);
  fprintf(stderr, "rank %d of %d: %s%s%s (count %d, type %d, reduction %d, seed %u) %s\n", rank,
          size, plan->nonblocking ? "nonblocking " : "", plan->in_place ? "in-place " : "",
          traced_name(plan->collective), plan->count, plan->type, plan->reduction, plan->seed,
          complaint);
  MPI_Abort(MPI_COMM_WORLD, 1);
  abort();
}

#define TYPES(X)                    \
  X(int8, int8_t, MPI_INT8_T)       \
  X(uint16, uint16_t, MPI_UINT16_T) \
  X(int32, int, MPI_INT)            \
  X(int64, int64_t, MPI_INT64_T)    \
  X(uint64, uint64_t, MPI_UINT64_T) \
  X(float_type, float, MPI_FLOAT)   \
  X(double_type, double, MPI_DOUBLE)

static void store(Type type, void* data, int index, int value) {
#define STORE(name, c_type, mpi_type) \
  if (type == name)                   \
    ((c_type*)data)[index] = value;
  TYPES(STORE)
}

static double load(Type type, const void* data, int index) {
#define LOAD(name, c_type, mpi_type) type == name ? ((const c_type*)data)[index]:
  return TYPES(LOAD) 0;
}

static MPI_Datatype mpi_type_of(Type type) {
#define HANDLE(name, c_type, mpi_type) [name] = mpi_type,
  return (MPI_Datatype[]){TYPES(HANDLE)}[type];
}

static MPI_Op mpi_op_of(Reduction reduction) {
  return (MPI_Op[]){MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_LAND,
                    MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR}[reduction];
}

static int apply(Reduction reduction, int a, int b) {
  return (int[]){a + b,  a * b,    a < b ? a : b, a > b ? a : b, a && b,
                 a || b, !a != !b, a & b,         a | b,         a ^ b}[reduction];
}

/* Small enough that the result of four ranks fits every type. */
static int datum(const Trial* trial, int from, int block, int index) {
  const uint32_t key = ((trial->plan.seed * 31 + from) * 31 + block) * 1000003 + index;
  const int value = (key * 2654435761U) >> 20;
  const Reduction reduction = SHAPE(trial).reduces ? trial->plan.reduction : max;
  if (reduction == prod) {
    return 1 + value % 3;
  }
  return value % (reduction == sum ? 30 : reduction <= max ? 120 : reduction <= lxor ? 3 : 64);
}

static int count_between(const Trial* trial, int from, int to) {
  if (!SHAPE(trial).uneven || trial->plan.count == 0) {
    return trial->plan.count;
  }
  /* In place, a pair of ranks must exchange equal amounts. */
  const int pair = (SHAPE(trial).dst_blocks ? from * (trial->plan.in_place ? 1 : 2) : 0) +
                   (SHAPE(trial).src_blocks ? to : 0);
  return (pair + trial->plan.seed) % 3 == 0 ? 0 : trial->plan.count + pair;
}

/* Where MPI takes displacements, the blocks lie in reverse order with gaps between them. */
static Buffer lay_out(const Trial* trial, bool sending) {
  const bool has_blocks = sending ? SHAPE(trial).src_blocks : SHAPE(trial).dst_blocks;
  const bool scattered = has_blocks && SHAPE(trial).uneven && !SHAPE(trial).reduces;
  Buffer buffer = {.blocks = has_blocks ? trial->size : 1};
  for (int step = 0; step < buffer.blocks; ++step) {
    const int block = scattered ? buffer.blocks - 1 - step : step;
    buffer.counts[block] = sending ? count_between(trial, trial->rank, block)
                                   : count_between(trial, block, trial->rank);
    buffer.displacements[block] = buffer.length;
    buffer.length += buffer.counts[block] + (scattered ? margin : 0);
  }
  return buffer;
}

static void* untouched_elements(Type type, int length) {
  void* data = malloc(length * sizeof(double));
  for (int index = 0; index < length; ++index) {
    store(type, data, index, untouched);
  }
  return data;
}

static bool input_is_in_dst(const Trial* trial) {
  return trial->plan.collective == bcast || (trial->in_place && SHAPE(trial).rooting != from_root);
}

static void write_input(Trial* trial) {
  const bool in_dst = input_is_in_dst(trial);
  const bool at_own_block = in_dst && SHAPE(trial).dst_blocks && !SHAPE(trial).src_blocks;
  for (int block = 0; block < trial->src.blocks; ++block) {
    const int first =
        at_own_block ? trial->dst.displacements[trial->rank] : trial->src.displacements[block];
    for (int index = 0; index < trial->src.counts[block]; ++index) {
      store(trial->plan.type, in_dst ? trial->dst.data : trial->src.data, first + index,
            datum(trial, trial->rank, block, index));
    }
  }
}

static int expected_element(const Trial* trial, int block, int index) {
  const int own = SHAPE(trial).src_blocks ? trial->rank : 0;
  if (!SHAPE(trial).reduces) {
    return datum(trial, SHAPE(trial).dst_blocks ? block : trial->root, own, index);
  }
  int result = datum(trial, 0, own, index);
  for (int from = 1; from < trial->size; ++from) {
    result = apply(trial->plan.reduction, result, datum(trial, from, own, index));
  }
  return result;
}

static void verify(const Trial* trial) {
  const Buffer* dst = &trial->dst;
  const bool stays_in_src = trial->in_place && !input_is_in_dst(trial);
  void* expected = untouched_elements(int32, dst->length + margin);
  for (int block = 0; trial->has_output && !stays_in_src && block < dst->blocks; ++block) {
    for (int index = 0; index < dst->counts[block]; ++index) {
      store(int32, expected, dst->displacements[block] + index,
            expected_element(trial, block, index));
    }
  }
  /* An in-place reduce_scatter leaves the rest of its input behind. */
  const bool has_margin = !(trial->in_place && SHAPE(trial).reduces && SHAPE(trial).src_blocks);
  for (int index = 0; index < dst->length + (has_margin ? margin : 0); ++index) {
    const double actual = load(trial->plan.type, dst->data, index);
    if (actual != load(int32, expected, index)) {
      char complaint[100];
      snprintf(complaint, sizeof complaint, "left %g in element %d, instead of %g", actual, index,
               load(int32, expected, index));
      abort_trial(&trial->plan, complaint);
    }
  }
  free(expected);
}

static void call(Trial* trial) {
  const Plan* plan = &trial->plan;
  const Buffer* s = &trial->src;
  const Buffer* d = &trial->dst;
  const bool src_stays = trial->in_place && !input_is_in_dst(trial);
  void* src = trial->in_place && !src_stays ? MPI_IN_PLACE : s->data;
  void* dst = src_stays ? MPI_IN_PLACE : d->data;
  const int count = plan->count;
  const int root = trial->root;
  MPI_Datatype type = mpi_type_of(plan->type);
  MPI_Op op = mpi_op_of(plan->reduction);

#define CALL(collective, Name, ...)                                                                \
  case collective:                                                                                 \
    plan->nonblocking ? MPI_I##collective(__VA_ARGS__, &trial->request) : MPI_##Name(__VA_ARGS__); \
    break
  MPI_Comm comm = plan->comm;
  switch (plan->collective) {
    CALL(allgather, Allgather, src, count, type, dst, count, type, comm);
    CALL(allgatherv, Allgatherv, src, s->counts[0], type, dst, d->counts, d->displacements, type,
         comm);
    CALL(allreduce, Allreduce, src, dst, count, type, op, comm);
    CALL(alltoall, Alltoall, src, count, type, dst, count, type, comm);
    CALL(alltoallv, Alltoallv, src, s->counts, s->displacements, type, dst, d->counts,
         d->displacements, type, comm);
    CALL(barrier, Barrier, comm);
    CALL(bcast, Bcast, d->data, count, type, root, comm);
    CALL(gather, Gather, src, count, type, dst, count, type, root, comm);
    CALL(gatherv, Gatherv, src, s->counts[0], type, dst, d->counts, d->displacements, type, root,
         comm);
    CALL(reduce, Reduce, src, dst, count, type, op, root, comm);
    CALL(reduce_scatter_block, Reduce_scatter_block, src, dst, count, type, op, comm);
    CALL(reduce_scatter, Reduce_scatter, src, dst, s->counts, type, op, comm);
    CALL(scatter, Scatter, src, count, type, dst, count, type, root, comm);
    CALL(scatterv, Scatterv, src, s->counts, s->displacements, type, dst, d->counts[0], type, root,
         comm);
    default:
      abort_trial(plan, "is no collective");
  }
}

Trial* start_trial(Plan plan) {
  Trial* trial = malloc(sizeof *trial);
  *trial = (Trial){.plan = plan, .request = MPI_REQUEST_NULL};
  if (plan.collective == barrier) {
    trial->plan.count = 0;
  }
  MPI_Comm_rank(plan.comm, &trial->rank);
  MPI_Comm_size(plan.comm, &trial->size);
  trial->root = plan.seed % trial->size;
  trial->has_input = SHAPE(trial).rooting != from_root || trial->rank == trial->root;
  trial->has_output = SHAPE(trial).rooting != to_root || trial->rank == trial->root;
  trial->in_place = plan.in_place && trial->has_input && trial->has_output;

  trial->src = lay_out(trial, true);
  trial->dst = lay_out(trial, false);
  trial->src.data = untouched_elements(plan.type, trial->src.length + margin);
  trial->dst.data = untouched_elements(plan.type, trial->src.length + trial->dst.length + margin);
  if (trial->has_input) {
    write_input(trial);
  }
  call(trial);
  return trial;
}

void finish_trial(Trial* trial) {
  MPI_Wait(&trial->request, MPI_STATUS_IGNORE);
  verify(trial);
  free(trial->src.data);
  free(trial->dst.data);
  free(trial);
}
