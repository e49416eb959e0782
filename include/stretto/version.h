/* Stretto's own version. The UCC interface that it implements is in ucc/api/ucc_version.h. */
#ifndef STRETTO_VERSION_H_
#define STRETTO_VERSION_H_

#include <ucc/api/ucc_status.h>

#define STRETTO_VERSION_STRING "0.2.0"

BEGIN_C_DECLS

/** The version of the loaded library. Finding this symbol also tells Stretto from upstream UCC. */
const char* stretto_version(void);

END_C_DECLS

#endif
