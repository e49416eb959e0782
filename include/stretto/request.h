/* What a request can tell about itself. */
#ifndef STRETTO_REQUEST_H_
#define STRETTO_REQUEST_H_

#include <ucc/api/ucc.h>

BEGIN_C_DECLS

/** The names of the transport and algorithm that init chose, as TUNE rules spell them.
 *  The strings are static. */
ucc_status_t stretto_request_choice(ucc_coll_req_h request, const char** transport,
                                    const char** algorithm);

END_C_DECLS

#endif
