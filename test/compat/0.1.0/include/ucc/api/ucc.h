/* The UCC 1.8 C interface, as Stretto implements it.
 *
 * A program opens the library, makes a context in each process, joins contexts into teams, and
 * runs collectives on a team: init, post, progress until done, finalize.
 *
 * In a struct with a `mask`, an optional field is read only when its FIELD bit is set. */
#ifndef UCC_H_
#define UCC_H_

#include <stdio.h>
#include <ucc/api/ucc_def.h>
#include <ucc/api/ucc_status.h>
#include <ucc/api/ucc_version.h>

BEGIN_C_DECLS

/* ---- Operations and data ---- */

/** One bit each, so that a set of them fits an integer. */
typedef enum {
  UCC_COLL_TYPE_ALLGATHER = 0x0001,
  UCC_COLL_TYPE_ALLGATHERV = 0x0002,
  UCC_COLL_TYPE_ALLREDUCE = 0x0004,
  UCC_COLL_TYPE_ALLTOALL = 0x0008,
  UCC_COLL_TYPE_ALLTOALLV = 0x0010,
  UCC_COLL_TYPE_BARRIER = 0x0020,
  UCC_COLL_TYPE_BCAST = 0x0040,
  UCC_COLL_TYPE_FANIN = 0x0080,
  UCC_COLL_TYPE_FANOUT = 0x0100,
  UCC_COLL_TYPE_GATHER = 0x0200,
  UCC_COLL_TYPE_GATHERV = 0x0400,
  UCC_COLL_TYPE_REDUCE = 0x0800,
  UCC_COLL_TYPE_REDUCE_SCATTER = 0x1000,
  UCC_COLL_TYPE_REDUCE_SCATTERV = 0x2000,
  UCC_COLL_TYPE_SCATTER = 0x4000,
  UCC_COLL_TYPE_SCATTERV = 0x8000,
  UCC_COLL_TYPE_LAST = 0x8001
} ucc_coll_type_t;

typedef enum ucc_memory_type {
  UCC_MEMORY_TYPE_HOST = 0,
  UCC_MEMORY_TYPE_CUDA = 1,
  UCC_MEMORY_TYPE_CUDA_MANAGED = 2,
  UCC_MEMORY_TYPE_ROCM = 3,
  UCC_MEMORY_TYPE_ROCM_MANAGED = 4,
  UCC_MEMORY_TYPE_LAST = 5,
  UCC_MEMORY_TYPE_UNKNOWN = 5 /**< The library finds out from the pointer. */
} ucc_memory_type_t;

typedef enum {
  UCC_OP_SUM = 0,
  UCC_OP_PROD = 1,
  UCC_OP_MAX = 2,
  UCC_OP_MIN = 3,
  UCC_OP_LAND = 4, /**< The logical and bitwise reductions take integer types. */
  UCC_OP_LOR = 5,
  UCC_OP_LXOR = 6,
  UCC_OP_BAND = 7,
  UCC_OP_BOR = 8,
  UCC_OP_BXOR = 9,
  UCC_OP_MAXLOC = 10, /**< No predefined type holds a location, so none takes these two. */
  UCC_OP_MINLOC = 11,
  UCC_OP_AVG = 12,
  UCC_OP_LAST = 13
} ucc_reduction_op_t;

/** A UCC_DT_ constant, or the result of ucc_dt_create_generic. */
typedef uint64_t ucc_datatype_t;

#define UCC_DT_INT8 UCC_PREDEFINED_DT(0)
#define UCC_DT_INT16 UCC_PREDEFINED_DT(1)
#define UCC_DT_INT32 UCC_PREDEFINED_DT(2)
#define UCC_DT_INT64 UCC_PREDEFINED_DT(3)
#define UCC_DT_INT128 UCC_PREDEFINED_DT(4)
#define UCC_DT_UINT8 UCC_PREDEFINED_DT(5)
#define UCC_DT_UINT16 UCC_PREDEFINED_DT(6)
#define UCC_DT_UINT32 UCC_PREDEFINED_DT(7)
#define UCC_DT_UINT64 UCC_PREDEFINED_DT(8)
#define UCC_DT_UINT128 UCC_PREDEFINED_DT(9)
#define UCC_DT_FLOAT16 UCC_PREDEFINED_DT(10)
#define UCC_DT_FLOAT32 UCC_PREDEFINED_DT(11)
#define UCC_DT_FLOAT64 UCC_PREDEFINED_DT(12)
#define UCC_DT_BFLOAT16 UCC_PREDEFINED_DT(13)
#define UCC_DT_FLOAT128 UCC_PREDEFINED_DT(14) /**< C's long double. */
#define UCC_DT_FLOAT32_COMPLEX UCC_PREDEFINED_DT(15)
#define UCC_DT_FLOAT64_COMPLEX UCC_PREDEFINED_DT(16)
#define UCC_DT_FLOAT128_COMPLEX UCC_PREDEFINED_DT(17)
#define UCC_DT_PREDEFINED_LAST 18

/* ---- Generic datatypes ---- */

enum ucc_generic_dt_ops_field { UCC_GENERIC_DT_OPS_FIELD_FLAGS = 0x1 };

typedef enum {
  UCC_GENERIC_DT_OPS_FLAG_CONTIG = 0x1, /**< Elements are `contig_size` bytes with no gaps. */
  UCC_GENERIC_DT_OPS_FLAG_REDUCE = 0x2  /**< `reduce` is filled in. */
} ucc_generic_dt_ops_flags_t;

/** Asks for dst = src1 op src2[0] op ... op src2[n_vectors - 1]. `dst` may be one of the inputs. */
typedef struct ucc_reduce_cb_params {
  uint64_t mask;
  void* src1;
  void* src2;
  void* dst;
  size_t n_vectors;
  size_t count;  /**< Elements in each vector. */
  size_t stride; /**< Bytes from one vector of `src2` to the next. */
  ucc_dt_generic_t* dt;
  void* cb_ctx;
} ucc_reduce_cb_params_t;

/** A contiguous type needs none of the six packing functions. */
typedef struct ucc_generic_dt_ops {
  uint64_t mask;
  uint64_t flags;
  size_t contig_size;
  /** These two return the `state` that the next four are given. */
  void* (*start_pack)(void* context, const void* buffer, size_t count);
  void* (*start_unpack)(void* context, void* buffer, size_t count);
  size_t (*packed_size)(void* state);
  /** Writes the packed stream from `offset` on, and returns how many bytes it wrote. */
  size_t (*pack)(void* state, size_t offset, void* dest, size_t max_length);
  ucc_status_t (*unpack)(void* state, size_t offset, const void* src, size_t length);
  void (*finish)(void* state);
  struct {
    ucc_status_t (*cb)(const ucc_reduce_cb_params_t* params);
    void* cb_ctx;
  } reduce;
} ucc_generic_dt_ops_t;

/** `ops` is copied. `context` is handed to start_pack and start_unpack. */
ucc_status_t ucc_dt_create_generic(const ucc_generic_dt_ops_t* ops, void* context,
                                   ucc_datatype_t* datatype);

/** Finalize the requests that use the type first. A predefined type is left alone. */
void ucc_dt_destroy(ucc_datatype_t datatype);

/* ---- Library ---- */

typedef enum {
  UCC_THREAD_SINGLE = 0,
  UCC_THREAD_FUNNELED = 1,
  UCC_THREAD_MULTIPLE = 2 /**< Any thread may call at any time. Only this mode takes locks. */
} ucc_thread_mode_t;

typedef enum { UCC_NO_SYNC_COLLECTIVES = 0, UCC_SYNC_COLLECTIVES = 1 } ucc_coll_sync_type_t;

enum ucc_lib_params_field {
  UCC_LIB_PARAM_FIELD_THREAD_MODE = 0x1,
  UCC_LIB_PARAM_FIELD_COLL_TYPES = 0x2,
  UCC_LIB_PARAM_FIELD_REDUCTION_TYPES = 0x4,
  UCC_LIB_PARAM_FIELD_SYNC_TYPE = 0x8
};

typedef struct ucc_lib_params {
  uint64_t mask;
  ucc_thread_mode_t thread_mode;
  uint64_t coll_types;
  uint64_t reduction_types;
  ucc_coll_sync_type_t sync_type;
} ucc_lib_params_t;

enum ucc_lib_attr_field {
  UCC_LIB_ATTR_FIELD_THREAD_MODE = 0x1,
  UCC_LIB_ATTR_FIELD_COLL_TYPES = 0x2,
  UCC_LIB_ATTR_FIELD_REDUCTION_TYPES = 0x4,
  UCC_LIB_ATTR_FIELD_SYNC_TYPE = 0x8
};

/** In each of the attr structs the caller sets `mask`, and the library fills in those fields. */
typedef struct ucc_lib_attr {
  uint64_t mask;
  ucc_thread_mode_t thread_mode;
  uint64_t coll_types;      /**< A set of ucc_coll_type_t. */
  uint64_t reduction_types; /**< Bit n stands for the ucc_reduction_op_t of value n. */
  ucc_coll_sync_type_t sync_type;
} ucc_lib_attr_t;

/** Reads `filename`, or else ucc.conf. The variables UCC_* win over it, and <env_prefix>_UCC_* over
 *  them. Either string may be NULL. */
ucc_status_t ucc_lib_config_read(const char* env_prefix, const char* filename,
                                 ucc_lib_config_h* config);

/** `name` is a variable's name without UCC_. */
ucc_status_t ucc_lib_config_modify(ucc_lib_config_h config, const char* name, const char* value);

void ucc_lib_config_print(ucc_lib_config_h config, FILE* stream, const char* title,
                          ucc_config_print_flags_t print_flags);

void ucc_lib_config_release(ucc_lib_config_h config);

/** The interface version that the loaded library implements. */
void ucc_get_version(unsigned* major_version, unsigned* minor_version, unsigned* release_number);
const char* ucc_get_version_string(void);

/** ucc_init, for a caller that states which interface version it was compiled against. */
ucc_status_t ucc_init_version(unsigned api_major_version, unsigned api_minor_version,
                              const ucc_lib_params_t* params, ucc_lib_config_h config,
                              ucc_lib_h* lib);

/** Opens the library. This is local, and `config` may be released afterwards. */
static inline ucc_status_t ucc_init(const ucc_lib_params_t* params, ucc_lib_config_h config,
                                    ucc_lib_h* lib) {
  return ucc_init_version(UCC_API_MAJOR, UCC_API_MINOR, params, config, lib);
}

ucc_status_t ucc_lib_get_attr(ucc_lib_h lib, ucc_lib_attr_t* attr);

ucc_status_t ucc_finalize(ucc_lib_h lib);

/* ---- Context: one process's transports, and their progress ---- */

/** The caller's own allgather, over which processes first learn of each other.
 *  The library runs one exchange at a time on it, and frees every request. */
typedef struct ucc_oob_coll {
  /** Starts gathering `size` bytes from each process, in order of `oob_ep`. */
  ucc_status_t (*allgather)(void* src_buf, void* recv_buf, size_t size, void* coll_info,
                            void** request);
  ucc_status_t (*req_test)(void* request);
  ucc_status_t (*req_free)(void* request);
  void* coll_info;
  uint32_t n_oob_eps; /**< How many processes take part. */
  uint32_t oob_ep;    /**< This one's place among them. */
} ucc_oob_coll_t;
typedef ucc_oob_coll_t ucc_context_oob_coll_t;
typedef ucc_oob_coll_t ucc_team_oob_coll_t;

typedef struct ucc_mem_map {
  void* address;
  size_t len;
} ucc_mem_map_t;

typedef struct ucc_mem_map_params {
  ucc_mem_map_t* segments;
  uint64_t n_segments;
} ucc_mem_map_params_t;

typedef enum { UCC_CONTEXT_EXCLUSIVE = 0, UCC_CONTEXT_SHARED = 1 } ucc_context_type_t;

enum ucc_context_params_field {
  UCC_CONTEXT_PARAM_FIELD_TYPE = 0x01,
  UCC_CONTEXT_PARAM_FIELD_SYNC_TYPE = 0x02,
  UCC_CONTEXT_PARAM_FIELD_OOB = 0x04,
  UCC_CONTEXT_PARAM_FIELD_ID = 0x08,
  UCC_CONTEXT_PARAM_FIELD_MEM_PARAMS = 0x10
};

typedef struct ucc_context_params {
  uint64_t mask;
  ucc_context_type_t type;
  ucc_coll_sync_type_t sync_type;
  ucc_context_oob_coll_t oob; /**< Without it, every team needs an OOB of its own. */
  uint64_t ctx_id;
  ucc_mem_map_params_t mem_params;
} ucc_context_params_t;

enum ucc_context_attr_field {
  UCC_CONTEXT_ATTR_FIELD_TYPE = 0x01,
  UCC_CONTEXT_ATTR_FIELD_SYNC_TYPE = 0x02,
  UCC_CONTEXT_ATTR_FIELD_CTX_ADDR = 0x04,
  UCC_CONTEXT_ATTR_FIELD_CTX_ADDR_LEN = 0x08,
  UCC_CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE = 0x10
};

typedef struct ucc_context_attr {
  uint64_t mask;
  ucc_context_type_t type;
  ucc_coll_sync_type_t sync_type;
  ucc_context_addr_h ctx_addr; /**< Belongs to the context. */
  ucc_context_addr_len_t ctx_addr_len;
  uint64_t global_work_buffer_size;
} ucc_context_attr_t;

/** Starts from the library's settings. `filename`, unless NULL, is laid over its ucc.conf. */
ucc_status_t ucc_context_config_read(ucc_lib_h lib, const char* filename,
                                     ucc_context_config_h* config);

/** `component` is NULL, or a name such as "tl/ucp". An unknown component gives
 *  UCC_ERR_NOT_FOUND, and an unknown name UCC_ERR_NO_MESSAGE. */
ucc_status_t ucc_context_config_modify(ucc_context_config_h config, const char* component,
                                       const char* name, const char* value);

void ucc_context_config_print(ucc_context_config_h config, FILE* stream, const char* title,
                              ucc_config_print_flags_t print_flags);

void ucc_context_config_release(ucc_context_config_h config);

/** With an OOB, this blocks until all of its processes have called it. */
ucc_status_t ucc_context_create(ucc_lib_h lib, const ucc_context_params_t* params,
                                ucc_context_config_h config, ucc_context_h* context);

/** Advances every posted request of the context. Nothing moves on the host without it. */
ucc_status_t ucc_context_progress(ucc_context_h context);

ucc_status_t ucc_context_get_attr(ucc_context_h context, ucc_context_attr_t* attr);

/** Local: it waits for no other process. */
ucc_status_t ucc_context_destroy(ucc_context_h context);

/* ---- Memory handles ---- */

typedef void* ucc_mem_map_mem_h;

typedef enum {
  UCC_MEM_MAP_MODE_EXPORT = 0,
  UCC_MEM_MAP_MODE_IMPORT = 1,
  UCC_MEM_MAP_MODE_EXPORT_OFFLOAD = 2,
  UCC_MEM_MAP_MODE_IMPORT_OFFLOAD = 3,
  UCC_MEM_MAP_MODE_LAST = 4
} ucc_mem_map_mode_t;

/** Export makes a handle of `*memh_size` bytes that may be copied to other processes.
 *  Import checks such a copy, which `*memh` points at. Both are local. */
ucc_status_t ucc_mem_map(ucc_context_h context, ucc_mem_map_mode_t mode,
                         const ucc_mem_map_params_t* params, size_t* memh_size,
                         ucc_mem_map_mem_h* memh);

/** Frees a handle, and sets `*memh` to NULL. An imported copy must have come from malloc. */
ucc_status_t ucc_mem_unmap(ucc_mem_map_mem_h* memh);

/* ---- Team: the ranks of a collective ---- */

typedef enum {
  UCC_EP_MAP_FULL = 1, /**< Team rank and context rank are equal. */
  UCC_EP_MAP_STRIDED = 2,
  UCC_EP_MAP_ARRAY = 3,
  UCC_EP_MAP_CB = 4
} ucc_ep_map_type_t;

struct ucc_ep_map_strided {
  uint64_t start;
  int64_t stride;
};

struct ucc_ep_map_array {
  void* map;
  size_t elem_size; /**< 4 or 8. */
};

struct ucc_ep_map_cb {
  uint64_t (*cb)(uint64_t ep, void* cb_ctx);
  void* cb_ctx;
};

/** Takes a team rank to its rank in the context's OOB. It is read during create_post only. */
typedef struct ucc_ep_map_t {
  ucc_ep_map_type_t type;
  uint64_t ep_num;
  union {
    struct ucc_ep_map_strided strided;
    struct ucc_ep_map_array array;
    struct ucc_ep_map_cb cb;
  };
} ucc_ep_map_t;

/** Accepted, and not used: transports make their own connections. */
typedef struct ucc_team_p2p_conn {
  int (*conn_info_lookup)(void* conn_ctx, uint64_t ep, ucc_p2p_conn_t** conn_info, void* request);
  int (*conn_info_release)(ucc_p2p_conn_t* conn_info);
  void* conn_ctx;
  ucc_status_t (*req_test)(void* request);
  ucc_status_t (*req_free)(void* request);
} ucc_team_p2p_conn_t;

/** Ranks post a team's collectives in one order. Calls with a tag match by that instead. */
typedef enum {
  UCC_COLLECTIVE_POST_ORDERED = 0,
  UCC_COLLECTIVE_POST_UNORDERED = 1,
  UCC_COLLECTIVE_INIT_ORDERED = 2,
  UCC_COLLECTIVE_INIT_UNORDERED = 3,
  UCC_COLLECTIVE_INIT_AND_POST_ORDERED = 4,
  UCC_COLLECTIVE_INIT_AND_POST_UNORDERED = 5
} ucc_post_ordering_t;

typedef enum {
  UCC_COLLECTIVE_EP_RANGE_CONTIG = 0, /**< `ep` is the team rank. */
  UCC_COLLECTIVE_EP_RANGE_NONCONTIG = 1
} ucc_ep_range_type_t;

enum ucc_team_flags { UCC_TEAM_FLAG_COLL_WORK_BUFFER = 0x1 };

enum ucc_team_params_field {
  UCC_TEAM_PARAM_FIELD_ORDERING = 0x0001,
  UCC_TEAM_PARAM_FIELD_OUTSTANDING_COLLS = 0x0002,
  UCC_TEAM_PARAM_FIELD_EP = 0x0004,
  UCC_TEAM_PARAM_FIELD_EP_LIST = 0x0008,
  UCC_TEAM_PARAM_FIELD_EP_RANGE = 0x0010,
  UCC_TEAM_PARAM_FIELD_TEAM_SIZE = 0x0020,
  UCC_TEAM_PARAM_FIELD_SYNC_TYPE = 0x0040,
  UCC_TEAM_PARAM_FIELD_OOB = 0x0080,
  UCC_TEAM_PARAM_FIELD_P2P_CONN = 0x0100,
  UCC_TEAM_PARAM_FIELD_MEM_PARAMS = 0x0200,
  UCC_TEAM_PARAM_FIELD_EP_MAP = 0x0400,
  UCC_TEAM_PARAM_FIELD_ID = 0x0800,
  UCC_TEAM_PARAM_FIELD_FLAGS = 0x1000
};

/** Name the members with `oob`, or, if the context has an OOB, with `ep_map` or `ep_list`. */
typedef struct ucc_team_params {
  uint64_t mask;
  uint64_t flags;
  ucc_post_ordering_t ordering;
  uint64_t outstanding_colls; /**< A hint. Any number may be in flight. */
  uint64_t ep;
  uint64_t* ep_list; /**< `team_size` context ranks. */
  ucc_ep_range_type_t ep_range;
  uint64_t team_size;
  ucc_coll_sync_type_t sync_type;
  ucc_team_oob_coll_t oob;
  ucc_team_p2p_conn_t p2p_conn;
  ucc_mem_map_params_t mem_params;
  ucc_ep_map_t ep_map;
  uint64_t id; /**< Tells apart teams of the same members that form at once. May be reused. */
} ucc_team_params_t;

enum ucc_team_attr_field {
  UCC_TEAM_ATTR_FIELD_POST_ORDERING = 0x01,
  UCC_TEAM_ATTR_FIELD_OUTSTANDING_CALLS = 0x02,
  UCC_TEAM_ATTR_FIELD_EP = 0x04,
  UCC_TEAM_ATTR_FIELD_EP_RANGE = 0x08,
  UCC_TEAM_ATTR_FIELD_SYNC_TYPE = 0x10,
  UCC_TEAM_ATTR_FIELD_MEM_PARAMS = 0x20,
  UCC_TEAM_ATTR_FIELD_SIZE = 0x40,
  UCC_TEAM_ATTR_FIELD_EPS = 0x80
};

typedef struct ucc_team_attr {
  uint64_t mask;
  ucc_post_ordering_t ordering;
  uint64_t outstanding_colls;
  uint64_t ep;
  ucc_ep_range_type_t ep_range;
  ucc_coll_sync_type_t sync_type;
  ucc_mem_map_params_t mem_params;
  uint32_t size;
  uint64_t* eps; /**< Set to an array of `size` entries that belongs to the team. */
} ucc_team_attr_t;

/** Starts making a team. Only its members call this, each with exactly one context. */
ucc_status_t ucc_team_create_post(ucc_context_h* contexts, uint32_t num_contexts,
                                  const ucc_team_params_t* params, ucc_team_h* team);

/** Starts making a team of those ranks of `parent` that pass a nonzero `included`, in order of
 *  `my_ep`. Every rank of `parent` calls it, tests the result, and destroys it. */
ucc_status_t ucc_team_create_from_parent(uint64_t my_ep, uint32_t included, ucc_team_h parent,
                                         ucc_team_h* team);

/** Advances the creation, and gives UCC_INPROGRESS until it has ended. */
ucc_status_t ucc_team_create_test(ucc_team_h team);

ucc_status_t ucc_team_get_attr(ucc_team_h team, ucc_team_attr_t* attr);

/** Local. Requests that are open go on, and the team ends after the last is finalized. */
ucc_status_t ucc_team_destroy(ucc_team_h team);

/* ---- Collectives ---- */

/** `count` covers all ranks wherever the buffer holds a block for each. */
typedef struct ucc_coll_buffer_info {
  void* buffer;
  ucc_count_t count;
  ucc_datatype_t datatype;
  ucc_memory_type_t mem_type;
} ucc_coll_buffer_info_t;

/** A block per rank. The arrays have 32-bit entries unless a flag says 64, and init copies them. */
typedef struct ucc_coll_buffer_info_v {
  void* buffer;
  ucc_count_t* counts;
  ucc_aint_t* displacements;
  ucc_datatype_t datatype;
  ucc_memory_type_t mem_type;
} ucc_coll_buffer_info_v_t;

typedef enum {
  UCC_COLL_ARGS_FLAG_IN_PLACE = 0x001, /**< The input is in `dst`; for a scatter, stays in `src`. */
  UCC_COLL_ARGS_FLAG_PERSISTENT = 0x002, /**< The request may be posted again once it has ended. */
  UCC_COLL_ARGS_FLAG_COUNT_64BIT = 0x004,
  UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT = 0x008,
  UCC_COLL_ARGS_FLAG_CONTIG_SRC_BUFFER = 0x010,
  UCC_COLL_ARGS_FLAG_CONTIG_DST_BUFFER = 0x020,
  UCC_COLL_ARGS_FLAG_TIMEOUT = 0x040,
  UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS = 0x080,
  UCC_COLL_ARGS_FLAG_SRC_MEMH_GLOBAL = 0x100,
  UCC_COLL_ARGS_FLAG_DST_MEMH_GLOBAL = 0x200
} ucc_coll_args_flags_t;

/** More bits for `flags`. They never change a result, and ranks may differ in them. */
typedef enum {
  UCC_COLL_ARGS_HINT_CONTIG_SRC_BUFFER = 0x010,
  UCC_COLL_ARGS_HINT_CONTIG_DST_BUFFER = 0x020,
  UCC_COLL_ARGS_HINT_OPTIMIZE_OVERLAP_CPU = 0x1000000,
  UCC_COLL_ARGS_HINT_OPTIMIZE_OVERLAP_GPU = 0x2000000,
  UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY = 0x4000000 /**< Post may poll briefly before it returns. */
} ucc_coll_args_hints_t;

typedef enum { UCC_ERR_TYPE_LOCAL = 0, UCC_ERR_TYPE_GLOBAL = 1 } ucc_error_type_t;

enum ucc_coll_args_field {
  UCC_COLL_ARGS_FIELD_FLAGS = 0x01,
  UCC_COLL_ARGS_FIELD_TAG = 0x02,
  UCC_COLL_ARGS_FIELD_CB = 0x04,
  UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER = 0x08,
  UCC_COLL_ARGS_FIELD_ACTIVE_SET = 0x10,
  UCC_COLL_ARGS_FIELD_MEM_MAP_SRC_MEMH = 0x20,
  UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH = 0x40
};

/** Fields that the operation does not use on this rank are never read. Bcast uses `src` alone. */
typedef struct ucc_coll_args {
  uint64_t mask;
  ucc_coll_type_t coll_type;
  union {
    ucc_coll_buffer_info_t info;
    ucc_coll_buffer_info_v_t info_v;
  } src;
  union {
    ucc_coll_buffer_info_t info;
    ucc_coll_buffer_info_v_t info_v;
  } dst;
  ucc_reduction_op_t op;
  uint64_t flags;
  uint64_t root; /**< A team rank, with an active set too. */
  ucc_error_type_t error_type;
  ucc_coll_id_t tag;
  void* global_work_buffer;
  ucc_coll_callback_t cb;
  double timeout; /**< Seconds from post. */
  /** The team ranks start, start + stride, and so on. Only they make the call. */
  struct {
    uint64_t start;
    int64_t stride;
    uint64_t size;
  } active_set;
  union {
    ucc_mem_map_mem_h local_memh;
    ucc_mem_map_mem_h* global_memh;
  } src_memh;
  union {
    ucc_mem_map_mem_h local_memh;
    ucc_mem_map_mem_h* global_memh;
  } dst_memh;
} ucc_coll_args_t;

/** Checks the arguments and picks a transport. It is local, and touches no buffer. */
ucc_status_t ucc_collective_init(ucc_coll_args_t* args, ucc_coll_req_h* request, ucc_team_h team);

/** Starts the request. It may end, and run its callback, before this returns. */
ucc_status_t ucc_collective_post(ucc_coll_req_h request);

ucc_status_t ucc_collective_init_and_post(ucc_coll_args_t* args, ucc_coll_req_h* request,
                                          ucc_team_h team);

/** The request's state. This makes no progress. */
static inline ucc_status_t ucc_collective_test(ucc_coll_req_h request) {
  return __atomic_load_n(&request->status, __ATOMIC_ACQUIRE);
}

/** Frees a request. One that is in progress is refused. */
ucc_status_t ucc_collective_finalize(ucc_coll_req_h request);

/* ---- Execution engines: collectives ordered behind other work ---- */

typedef enum ucc_ee_type {
  UCC_EE_FIRST = 0,
  UCC_EE_CUDA_STREAM = 0,
  UCC_EE_CPU_THREAD = 1,
  UCC_EE_ROCM_STREAM = 2,
  UCC_EE_LAST = 3,
  UCC_EE_UNKNOWN = 3
} ucc_ee_type_t;

typedef struct ucc_ee_params {
  ucc_ee_type_t ee_type;
  void* ee_context; /**< For UCC_EE_CUDA_STREAM, the cudaStream_t itself. */
  size_t ee_context_size;
} ucc_ee_params_t;

typedef enum ucc_event_type {
  UCC_EVENT_COLLECTIVE_POST = 0x1,
  UCC_EVENT_COLLECTIVE_COMPLETE = 0x2,
  UCC_EVENT_COMPUTE_COMPLETE = 0x4,
  UCC_EVENT_OVERFLOW = 0x8
} ucc_event_type_t;

typedef struct ucc_event {
  ucc_event_type_t ev_type;
  void* ev_context;
  size_t ev_context_size;
  ucc_coll_req_h req;
} ucc_ev_t;

/** An engine may outlive its team, but not its context. */
ucc_status_t ucc_ee_create(ucc_team_h team, const ucc_ee_params_t* params, ucc_ee_h* ee);
ucc_status_t ucc_ee_destroy(ucc_ee_h ee);

/** Posts `event->req` behind the work now in the engine's stream. On a CPU engine, the request
 *  starts once ucc_ee_set_event has been called for it. */
ucc_status_t ucc_collective_triggered_post(ucc_ee_h ee, ucc_ev_t* event);

/** Takes the oldest event from the library, or gives UCC_ERR_NOT_FOUND. Return it with ack. */
ucc_status_t ucc_ee_get_event(ucc_ee_h ee, ucc_ev_t** event);
ucc_status_t ucc_ee_ack_event(ucc_ee_h ee, ucc_ev_t* event);

/** Tells a CPU engine that the work before its next request is done. */
ucc_status_t ucc_ee_set_event(ucc_ee_h ee, ucc_ev_t* event);

/** Progresses the context until the engine has an event, and moves it into `event`. */
ucc_status_t ucc_ee_wait(ucc_ee_h ee, ucc_ev_t* event);

END_C_DECLS

#endif
