/* Handles and scalar types of the UCC 1.8 C interface. */
#ifndef UCC_DEF_H_
#define UCC_DEF_H_

#include <stddef.h>
#include <stdint.h>
#include <ucc/api/ucc_status.h>

#define UCC_BIT(position) (1UL << (position))
#define UCC_MASK(width) (UCC_BIT(width) - 1)

/* Opaque objects, from the longest-lived to the shortest. */
typedef struct ucc_lib_config* ucc_lib_config_h;
typedef struct ucc_lib_info* ucc_lib_h;
typedef struct ucc_context_config* ucc_context_config_h;
typedef struct ucc_context* ucc_context_h;
typedef struct ucc_team* ucc_team_h;
typedef struct ucc_ee* ucc_ee_h;
typedef struct ucc_mem_handle* ucc_mem_h;
typedef struct ucc_dt_generic ucc_dt_generic_t;

/** The visible part of a request. Any thread may read it. */
typedef struct ucc_coll_req {
  ucc_status_t status;
} ucc_coll_req_t;
typedef ucc_coll_req_t* ucc_coll_req_h;

/** Runs once each time a request ends. It may finalize that request and post others. */
typedef struct ucc_coll_callback {
  void (*cb)(void* data, ucc_status_t status);
  void* data;
} ucc_coll_callback_t;

typedef uint64_t ucc_count_t;   /**< A number of elements. */
typedef uint64_t ucc_aint_t;    /**< An offset in elements. */
typedef uint16_t ucc_coll_id_t; /**< A caller's tag for a collective. */
typedef void* ucc_context_addr_h;
typedef size_t ucc_context_addr_len_t;
typedef void* ucc_p2p_conn_t;

/** What the config_print functions write. */
typedef enum {
  UCC_CONFIG_PRINT_CONFIG = 0x1, /**< NAME=value lines. */
  UCC_CONFIG_PRINT_HEADER = 0x2, /**< The title. */
  UCC_CONFIG_PRINT_DOC = 0x4,    /**< A comment above each line. */
  UCC_CONFIG_PRINT_HIDDEN = 0x8  /**< Settings meant for tests, too. */
} ucc_config_print_flags_t;

/** The low bits of a ucc_datatype_t tell the two classes apart. */
typedef enum {
  UCC_DATATYPE_PREDEFINED = 0,
  UCC_DATATYPE_GENERIC = 1,
  UCC_DATATYPE_SHIFT = 3,
  UCC_DATATYPE_CLASS_MASK = 7
} ucc_dt_type_t;

#define UCC_PREDEFINED_DT(index) ((ucc_datatype_t)(index) << UCC_DATATYPE_SHIFT)

#endif
