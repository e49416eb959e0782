/* Aborting a team, and finding out what went wrong. docs/reference/faults.md has the promises. */
#ifndef STRETTO_FAULTS_H_
#define STRETTO_FAULTS_H_

#include <ucc/api/ucc.h>

BEGIN_C_DECLS

/** Why the latest call of this thread that returned an error did so, or "" if none has.
 *  The text lasts until this thread's next error. */
const char* stretto_last_error(void);

/** Why a request ended with an error, or "" if it has not.
 *  The text lasts until the request is posted again or finalized. */
const char* stretto_request_error(ucc_coll_req_h request);

/** Fails the team on all its ranks: open and later requests end with UCC_ERR_NO_MESSAGE, and a
 *  message that holds `reason`, which may be NULL. Any thread may call it in any thread mode, until
 *  the team is destroyed. A team that has failed already keeps its first cause. */
ucc_status_t stretto_team_abort(ucc_team_h team, const char* reason);

/** For a layer that checks arguments itself: says that it has refused a call on this rank, with the
 *  error `status`. Ranks that wait in the call then fail as if the library had refused it. `args`
 *  tells how the call would have been matched, by its tag, active set and flags. It is NULL for a
 *  call with none of these, and for expert calls and the fused matmul. */
ucc_status_t stretto_team_note_refusal(ucc_team_h team, const ucc_coll_args_t* args,
                                       ucc_status_t status, const char* reason);

/** For a layer that waits for the other ranks before it has a context: UCC_SETUP_TIMEOUT in
 * seconds, which may be infinite. */
ucc_status_t stretto_setup_timeout(ucc_context_config_h config, double* seconds);

/** Returns UCC_OK, or the status with which the team has failed. If `message` is not NULL it is set
 *  to the cause or to "", which lasts as long as the team. Any thread may call it. */
ucc_status_t stretto_team_status(ucc_team_h team, const char** message);

/** The ranks that are known to have died, become unreachable or been masked, in rising order.
 *  Sets `*count` to their number, and stores at most `capacity` of them. The list grows as failures
 *  are reported, so two ranks may see different ones for a moment. */
ucc_status_t stretto_team_lost_ranks(ucc_team_h team, uint32_t* ranks, uint32_t capacity,
                                     uint32_t* count);

typedef enum stretto_format { STRETTO_FORMAT_TEXT, STRETTO_FORMAT_JSON } stretto_format_t;

/** Describes the team's latest operations on this rank, the open ones last.
 *  Release `*text` with free(). */
ucc_status_t stretto_team_history(ucc_team_h team, stretto_format_t format, char** text);

END_C_DECLS

#endif
