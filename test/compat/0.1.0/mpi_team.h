/* Makes a team of all MPI ranks, for the examples. */
#ifndef MPI_TEAM_H_
#define MPI_TEAM_H_

#include <mpi.h>
#include <stdio.h>
#include <ucc/api/ucc.h>

typedef struct {
  int rank;
  int size;
  ucc_lib_h lib;
  ucc_context_h context;
  ucc_team_h team;
  MPI_Request exchange; /* The library runs one at a time. */
} mpi_team_t;

static void check(ucc_status_t status) {
  if (status != UCC_OK) {
    fprintf(stderr, "%s\n", ucc_status_string(status));
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

static ucc_status_t start_exchange(void* mine, void* all, size_t bytes, void* info,
                                   void** request) {
  MPI_Iallgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, MPI_COMM_WORLD,
                 (MPI_Request*)info);
  *request = info;
  return UCC_OK;
}

static ucc_status_t test_exchange(void* request) {
  int done;
  MPI_Test((MPI_Request*)request, &done, MPI_STATUS_IGNORE);
  return done ? UCC_OK : UCC_INPROGRESS;
}

static ucc_status_t end_exchange(void* request) {
  (void)request;
  return UCC_OK;
}

static void open_team(mpi_team_t* world) {
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &world->rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world->size);
  const ucc_oob_coll_t oob = {start_exchange,   test_exchange,         end_exchange,
                              &world->exchange, (uint32_t)world->size, (uint32_t)world->rank};

  ucc_lib_config_h lib_config;
  const ucc_lib_params_t lib_params = {.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE,
                                       .thread_mode = UCC_THREAD_SINGLE};
  check(ucc_lib_config_read(NULL, NULL, &lib_config));
  check(ucc_init(&lib_params, lib_config, &world->lib));
  ucc_lib_config_release(lib_config);

  ucc_context_config_h config;
  const ucc_context_params_t params = {.mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = oob};
  check(ucc_context_config_read(world->lib, NULL, &config));
  check(ucc_context_create(world->lib, &params, config, &world->context));
  ucc_context_config_release(config);

  const ucc_team_params_t team_params = {.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = oob};
  check(ucc_team_create_post(&world->context, 1, &team_params, &world->team));
  while (ucc_team_create_test(world->team) == UCC_INPROGRESS) {
    ucc_context_progress(world->context);
  }
  check(ucc_team_create_test(world->team));
}

/* Posts a request, waits for it, and frees it. */
static void complete(const mpi_team_t* world, ucc_coll_req_h request) {
  check(ucc_collective_post(request));
  while (ucc_collective_test(request) == UCC_INPROGRESS) {
    ucc_context_progress(world->context);
  }
  check(ucc_collective_test(request));
  check(ucc_collective_finalize(request));
}

static void close_team(mpi_team_t* world) {
  MPI_Barrier(MPI_COMM_WORLD);
  check(ucc_team_destroy(world->team));
  check(ucc_context_destroy(world->context));
  check(ucc_finalize(world->lib));
  MPI_Finalize();
}

#endif
