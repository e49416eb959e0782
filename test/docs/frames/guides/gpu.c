#include <ucc/api/ucc.h>

void example(ucc_team_h team, void* stream, ucc_coll_args_t args) {
  ucc_ee_h engine;
  ucc_coll_req_h request;
#include "1.c"
}
