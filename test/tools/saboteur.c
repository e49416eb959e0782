/* Preloaded, this makes collectives go wrong in the way that SABOTAGE names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <ucc/api/ucc.h>

ucc_status_t ucc_collective_init(ucc_coll_args_t* args, ucc_coll_req_h* request, ucc_team_h team) {
  static int calls;
  const char* sabotage = getenv("SABOTAGE");
  ucc_coll_args_t changed = *args;
  if (args->coll_type == UCC_COLL_TYPE_BARRIER) {
    changed.coll_type = strcmp(sabotage, "no_wait") == 0 ? UCC_COLL_TYPE_FANIN : args->coll_type;
  } else if (strcmp(sabotage, "other_reduction") == 0) {
    changed.op = UCC_OP_MAX;
  } else if (strcmp(sabotage, "other_root") == 0) {
    changed.root = 1;
  } else if (strcmp(sabotage, "short") == 0) {
    changed.dst.info.count = --changed.src.info.count;
  } else if (strcmp(sabotage, "tires") == 0 && ++calls > 2) {
    changed.coll_type = UCC_COLL_TYPE_BARRIER;
  } else if (strcmp(sabotage, "crash") == 0) {
    abort();
  }
  return ((typeof(&ucc_collective_init))dlsym(RTLD_NEXT, __func__))(&changed, request, team);
}
