/* What requests can do beyond UCC's interface. */
#ifndef STRETTO_REQUEST_H_
#define STRETTO_REQUEST_H_

#include <ucc/api/ucc.h>

BEGIN_C_DECLS

/** The names of the transport and algorithm that init chose, as TUNE rules spell them.
 *  The strings are static. For a GPU request that waits for set-up among the ranks, the choice is
 *  final once it has started. */
ucc_status_t stretto_request_choice(ucc_coll_req_h request, const char** transport,
                                    const char** algorithm);

/** For an MPI's alltoallv, gatherv or scatterv into blocks of host memory that do not overlap, and
 *  that may be longer than what is sent. Call it before the first post. Each run that succeeds then
 *  sets `lengths[r]` to the bytes that came from rank r, for every rank of the call. */
ucc_status_t stretto_request_report_lengths(ucc_coll_req_h request, uint64_t* lengths);

/** Posts requests of one team on an engine's CUDA stream, and raises no event. Its sends and
 *  receives between the GPUs of one node, 128 at most, are one kernel, so that their order in the
 *  batch cannot deadlock. Any other requests follow that kernel in turn. */
ucc_status_t stretto_ee_post_batch(ucc_ee_h ee, const ucc_coll_req_h* requests, size_t count);

/** Looks for messages that have reached this rank's host before their receives were posted. A
 *  message is a broadcast with a tag, on the active set of its sender and then its receiver. For
 *  each rank r of the team, sets `arrived[r]` to whether one with `tag` has come from r. */
ucc_status_t stretto_team_probe(ucc_team_h team, ucc_coll_id_t tag, uint8_t* arrived);

END_C_DECLS

#endif
