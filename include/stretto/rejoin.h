/* Taking a rank back into a team that masks: one that was too slow, or a process that replaces a
 * dead one. The other ranks keep their team, handles, requests and captured graphs.
 *
 * It works for teams of up to 512 ranks. One that spans nodes, or has more than 64, needs a store.
 * Call these functions from the thread that posts the team's calls, between steps: after ranks have
 * been taken back, a handle must be planned again, as a replay of its plan does.
 */
#ifndef STRETTO_REJOIN_H_
#define STRETTO_REJOIN_H_

#include <stretto/ep.h>

BEGIN_C_DECLS

/** Names a team. It is plain bytes, to be passed to another process in any way. */
typedef struct stretto_ep_unique_id {
  char bytes[128];
} stretto_ep_unique_id_t;

#define STRETTO_EP_STORE_VALUE_BYTES 65536

/** The one operation of a key-value store that all ranks reach, and that outlives any of them.
 *  Atomically, it sets `key` to `desired` if its value equals `expected`. A missing key has an
 * empty value. It then returns the key's value in `found`, which has STRETTO_EP_STORE_VALUE_BYTES.
 * It may block, and is called only inside the functions below. Keys begin with "stretto/". */
typedef ucc_status_t (*stretto_ep_compare_set_t)(void* user_data, const char* key,
                                                 const void* expected, size_t expected_bytes,
                                                 const void* desired, size_t desired_bytes,
                                                 void* found, size_t* found_bytes);

/** Every rank calls it once, after stretto_ep_enable_masking. It waits for no other rank. A team
 *  that needs no store never uses it. */
ucc_status_t stretto_ep_set_store(ucc_team_h team, stretto_ep_compare_set_t compare_set,
                                  void* user_data);

/** Local, after stretto_ep_enable_masking. The id holds for as long as some rank has the team. */
ucc_status_t stretto_ep_get_unique_id(ucc_team_h team, stretto_ep_unique_id_t* id);

/** Takes the place of `rank`, whose process has exited or has destroyed the team. It is local, and
 *  `context` needs no OOB. The new team is usable at once, with all other ranks masked, so that the
 *  process can warm up and capture its graphs before it calls stretto_ep_rejoin. */
ucc_status_t stretto_ep_replace_rank(ucc_context_h context, const stretto_ep_unique_id_t* id,
                                     uint32_t rank, ucc_team_h* team);

/** The same for a team that may have a store. If it has one, the process may be on any node, and
 *  the rank's earlier process is shut out even if it lives. */
ucc_status_t stretto_ep_replace_rank_with_store(ucc_context_h context,
                                                const stretto_ep_unique_id_t* id, uint32_t rank,
                                                stretto_ep_compare_set_t compare_set,
                                                void* user_data, ucc_team_h* team);

/** Blocks until every unmasked rank is in this call or in stretto_ep_admit, and then unmasks all
 *  ranks that are in either. A rank whose team had failed because it was masked can use it again.
 *
 *  If all call this one, it also waits for the masked ranks that are alive, or with a store for all
 *  of them, and after `timeout_seconds` goes on without them. If an unmasked rank is missing then,
 *  it changes nothing and returns UCC_ERR_TIMED_OUT. The time counts from when this rank's earlier
 *  calls have ended.
 *
 *  `admitted` is optional: a host array [R], filled with 1 for each rank that has been unmasked,
 *  and otherwise 0. It is equal on all ranks. A rank that is lost again during the call has 0. */
ucc_status_t stretto_ep_rejoin(ucc_team_h team, double timeout_seconds, int32_t* admitted);

/** Admits the ranks that wait in stretto_ep_rejoin. Every unmasked rank calls it at the same points
 *  among its expert calls, such as after each step, and all admit a rank at the same one.
 *
 *  If no rank waits, it only asks the store, if any, and waits for neither another rank nor the
 *  GPU. Otherwise it acts as stretto_ep_rejoin, except that it waits for no masked rank, and that a
 *  timeout is no error and admits none. On a masked rank it returns UCC_ERR_IO_ERROR. */
ucc_status_t stretto_ep_admit(ucc_team_h team, double timeout_seconds, int32_t* admitted);

END_C_DECLS

#endif
