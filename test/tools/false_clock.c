// Preloaded into ucc_perftest, it makes each allreduce seem to take a known number of seconds. Real
// time is next to nothing beside those, so tests of the tool's arithmetic do not depend on speed.
// If FASTEST names an algorithm of tl/shm, or of FASTEST_TL, that one wins any collective. With
// SLOW_START, real time stands still. The first few allreduces take a second, and then 98 us, or
// 108.5 on average.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdlib.h>
#include <stretto/request.h>
#include <string.h>
#include <time.h>
#include <ucc/api/ucc.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static _Thread_local time_t added_seconds;
static _Thread_local long added_microseconds;
static ucc_coll_args_t last_call;
static bool follows_a_barrier;

static bool is_in_program(void* address) {
  struct dl_find_object object;
  return _dl_find_object(address, &object) == 0 && object.dlfo_link_map->l_prev == NULL;
}

// The libraries keep the true time, or their deadlines would pass whenever a rank is slow.
int clock_gettime(clockid_t clock, struct timespec* time) {
  const int result = REAL(clock_gettime)(clock, time);
  if (is_in_program(__builtin_return_address(0))) {
    if (getenv("SLOW_START") != NULL) {
      *time = (struct timespec){added_microseconds / 1000000, added_microseconds % 1000000 * 1000};
    }
    time->tv_sec += added_seconds;
  }
  return result;
}

static bool runs(ucc_coll_req_h request, const char* transport, const char* algorithm) {
  const char* names[2];
  stretto_request_choice(request, &names[0], &names[1]);
  return strcmp(names[0], transport) == 0 && strcmp(names[1], algorithm) == 0;
}

// Only a call with a root needs a barrier before it.
static bool is_raced_properly(void) {
  const unsigned rooted =
      UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_REDUCE | UCC_COLL_TYPE_SCATTER;
  return last_call.coll_type == UCC_COLL_TYPE_BARRIER ||
         follows_a_barrier == ((last_call.coll_type & rooted) != 0);
}

static time_t cost_of(ucc_coll_req_h request) {
  static unsigned calls;
  const size_t count = last_call.dst.info.count;
  if (count == 7) {
    return ++calls % 50 == 0 ? 300 : 100;
  }
  if (runs(request, "shm", "ring") && count >= 256) {
    return 50;
  }
  if (runs(request, "ucp", "dbt") && count == 1) {
    return 80;
  }
  if (runs(request, "shm", "knomial")) {
    return 98;  // Too small a win.
  }
  if (runs(request, "shm", "sra_knomial") && follows_a_barrier) {
    return 10;  // The barrier's skew flatters it.
  }
  // Fast on the whole, but behind in a third of the rounds.
  if (runs(request, "shm", "dbt")) {
    return calls++ % 6 < 3 ? 110 : 40;
  }
  return 100;
}

ucc_status_t ucc_collective_init(ucc_coll_args_t* args, ucc_coll_req_h* request, ucc_team_h team) {
  follows_a_barrier = last_call.coll_type == UCC_COLL_TYPE_BARRIER;
  last_call = *args;
  return REAL(ucc_collective_init)(args, request, team);
}

static void charge(ucc_coll_req_h request) {
  const char* fastest = getenv("FASTEST");
  const char* transport = getenv("FASTEST_TL");
  if (getenv("SLOW_START") != NULL && last_call.coll_type == UCC_COLL_TYPE_ALLREDUCE) {
    static unsigned calls;
    added_microseconds += ++calls <= 10 ? 1000000 : calls % 10 == 0 ? 203 : 98;
  } else if (fastest != NULL) {
    added_seconds +=
        runs(request, transport != NULL ? transport : "shm", fastest) && is_raced_properly() ? 50
                                                                                             : 100;
  } else if (last_call.coll_type == UCC_COLL_TYPE_ALLREDUCE) {
    added_seconds += cost_of(request);
  }
}

ucc_status_t ucc_collective_post(ucc_coll_req_h request) {
  charge(request);
  return REAL(ucc_collective_post)(request);
}

ucc_status_t ucc_collective_triggered_post(ucc_ee_h engine, ucc_ev_t* event) {
  charge(event->req);
  return REAL(ucc_collective_triggered_post)(engine, event);
}
