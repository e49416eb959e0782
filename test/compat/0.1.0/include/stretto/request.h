/* What requests can do beyond UCC's interface. */
#ifndef STRETTO_REQUEST_H_
#define STRETTO_REQUEST_H_

#include <ucc/api/ucc.h>

BEGIN_C_DECLS

/** The names of the transport and algorithm that init chose, as TUNE rules spell them.
 *  The strings are static. */
ucc_status_t stretto_request_choice(ucc_coll_req_h request, const char** transport,
                                    const char** algorithm);

/** Posts requests of one team on an engine's CUDA stream, and raises no event. Its sends and
 *  receives between the GPUs of one node, 128 at most, are one kernel, so that their order in the
 *  batch cannot deadlock. Any other requests follow that kernel in turn. */
ucc_status_t stretto_ee_post_batch(ucc_ee_h ee, const ucc_coll_req_h* requests, size_t count);

END_C_DECLS

#endif
