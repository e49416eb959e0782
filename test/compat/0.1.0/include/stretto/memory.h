/* Memory that the other ranks of a node can address, so that data in it moves only once. */
#ifndef STRETTO_MEMORY_H_
#define STRETTO_MEMORY_H_

#include <ucc/api/ucc.h>

BEGIN_C_DECLS

/** Allocates HOST memory, or CUDA memory on the current device, aligned to 256 bytes.
 *  The call is local, and ranks may ask for different sizes. Zero bytes gives NULL.
 *  The memory serves every team of the context, and ends with the context. */
ucc_status_t stretto_mem_alloc(ucc_context_h context, size_t bytes, ucc_memory_type_t mem_type,
                               void** pointer);

/** Frees an allocation once every request that uses it has ended. NULL is accepted. */
ucc_status_t stretto_mem_free(ucc_context_h context, void* pointer);

END_C_DECLS

#endif
