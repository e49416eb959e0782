/* Status codes of the UCC 1.8 C interface, as Stretto implements it. */
#ifndef UCC_STATUS_H_
#define UCC_STATUS_H_

#ifdef __cplusplus
#define BEGIN_C_DECLS extern "C" {
#define END_C_DECLS }
#else
#define BEGIN_C_DECLS
#define END_C_DECLS
#endif

BEGIN_C_DECLS

/** Zero is success, positive values are states of a request, and negative ones are errors. */
typedef enum {
  UCC_OK = 0,
  UCC_INPROGRESS = 1,
  UCC_OPERATION_INITIALIZED = 2, /**< Made, but not posted yet. */
  UCC_ERR_NOT_SUPPORTED = -1,    /**< Legal, but no transport offers it. */
  UCC_ERR_NOT_IMPLEMENTED = -2,
  UCC_ERR_INVALID_PARAM = -3,
  UCC_ERR_NO_MEMORY = -4,
  UCC_ERR_NO_RESOURCE = -5,
  UCC_ERR_NO_MESSAGE = -6, /**< A failure with no better code. The log has the cause. */
  UCC_ERR_NOT_FOUND = -7,
  UCC_ERR_TIMED_OUT = -8,
  UCC_ERR_IO_ERROR = -9,
  UCC_ERR_LAST = -100
} ucc_status_t;

/** A few words for `status`. The string is static. */
const char* ucc_status_string(ucc_status_t status);

END_C_DECLS

#endif
