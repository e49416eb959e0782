#include <stdlib.h>
#include <stretto/ep.h>

enum { tokens = 6, hidden = 16, top_k = 2, num_experts = 8 };

void complete(ucc_coll_req_h request);

void example(ucc_team_h team, const float* x, const int32_t* experts, const float* weights,
             int64_t* offsets, float* out) {
  ucc_coll_req_h request;
  stretto_ep_handle_h handle;
#include "1.c"
}
