/* A mixture-of-experts layer on host memory, in which expert e multiplies its rows by e + 1.
 *
 *   cc moe_layer.c -o moe_layer -Wl,-rpath,$PREFIX/lib $(pkg-config --cflags --libs ucc ompi-c)
 *   mpirun -n 2 ./moe_layer */
#include <stdlib.h>
#include <stretto/ep.h>

#include "mpi_team.h"

enum { tokens = 6, hidden = 16, top_k = 2, local_experts = 3 };

static void run_layer(const mpi_team_t* world, const float* x, const int32_t* experts,
                      const float* weights, float* out) {
  ucc_coll_req_h request;

  /* Plan. With no capacity given, we wait to learn how many rows will come. */
  int64_t offsets[local_experts + 1];
  const stretto_ep_plan_args_t plan = {
      .struct_size = sizeof plan,
      .mem_type = UCC_MEMORY_TYPE_HOST,
      .routing = {experts, UCC_DT_INT32, tokens, top_k, local_experts * world->size},
      .layout = STRETTO_EP_LAYOUT_BY_EXPERT,
      .expert_offsets = offsets};
  stretto_ep_handle_h handle;
  check(stretto_ep_plan_init(&plan, &handle, &request, world->team));
  complete(world, request);
  stretto_ep_handle_info_t info = {.struct_size = sizeof info};
  check(stretto_ep_handle_query(handle, &info));
  float* rows = malloc(info.num_rows * hidden * sizeof *rows);

  const stretto_ep_dispatch_args_t dispatch = {.struct_size = sizeof dispatch,
                                               .datatype = UCC_DT_FLOAT32,
                                               .hidden = hidden,
                                               .x = x,
                                               .recv_x = rows};
  check(stretto_ep_dispatch_init(&dispatch, &request, handle));
  complete(world, request);

  /* Each expert's rows lie together, as a grouped GEMM wants them. */
  for (int local = 0; local < local_experts; ++local) {
    for (int64_t i = offsets[local] * hidden; i < offsets[local + 1] * hidden; ++i) {
      rows[i] *= (float)(world->rank * local_experts + local + 1);
    }
  }

  const stretto_ep_combine_args_t combine = {.struct_size = sizeof combine,
                                             .weighted = 1,
                                             .datatype = UCC_DT_FLOAT32,
                                             .hidden = hidden,
                                             .x = rows,
                                             .topk_weights = weights,
                                             .out = out};
  check(stretto_ep_combine_init(&combine, &request, handle));
  complete(world, request);

  check(stretto_ep_handle_destroy(handle));
  free(rows);
}

int main(void) {
  mpi_team_t world;
  open_team(&world);

  float x[tokens * hidden], out[tokens * hidden], weights[tokens * top_k];
  int32_t experts[tokens * top_k];
  for (int i = 0; i < tokens * hidden; ++i) {
    x[i] = (float)(100 * world.rank + i);
  }
  for (int slot = 0; slot < tokens * top_k; ++slot) {
    experts[slot] = (world.rank + 5 * slot) % (local_experts * world.size);
    weights[slot] = slot % top_k == 0 ? 0.75F : 0.25F;
  }
  run_layer(&world, x, experts, weights, out);

  int wrong = 0;
  for (int i = 0; i < tokens * hidden; ++i) {
    float gain = 0;
    for (int slot = i / hidden * top_k; slot < (i / hidden + 1) * top_k; ++slot) {
      gain += weights[slot] * (float)(experts[slot] + 1);
    }
    wrong += out[i] != gain * x[i];
  }
  printf("rank %d: %d of %d values are wrong\n", world.rank, wrong, tokens * hidden);
  close_team(&world);
  return wrong != 0;
}
