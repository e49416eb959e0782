/* Preloaded, this makes collectives go wrong in the way that WRONG_RESULT names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <ucc/api/ucc.h>
#include <unistd.h>

/* An MPI that is timed as a peer then broadcasts nothing. */
int MPI_Bcast(void) { return 0; }

ucc_status_t ucc_collective_init(ucc_coll_args_t* args, ucc_coll_req_h* request, ucc_team_h team) {
  static int calls;
  const char* how = getenv("WRONG_RESULT");
  ucc_coll_args_t changed = *args;
  if (args->coll_type == UCC_COLL_TYPE_BARRIER) {
    changed.coll_type = strcmp(how, "no_wait") == 0 ? UCC_COLL_TYPE_FANIN : args->coll_type;
  } else if (strcmp(how, "other_reduction") == 0) {
    changed.op = UCC_OP_MAX;
  } else if (strcmp(how, "other_root") == 0) {
    changed.root = 1;
  } else if (strcmp(how, "short") == 0) {
    changed.dst.info.count = --changed.src.info.count;
  } else if (strcmp(how, "later_calls") == 0 && ++calls > 2) {
    changed.coll_type = UCC_COLL_TYPE_BARRIER;
  } else if (strcmp(how, "crash") == 0) {
    abort();
  } else if (strcmp(how, "hang_in_gather") == 0 && args->coll_type == UCC_COLL_TYPE_GATHER) {
    pause();
  }
  return ((typeof(&ucc_collective_init))dlsym(RTLD_NEXT, __func__))(&changed, request, team);
}
