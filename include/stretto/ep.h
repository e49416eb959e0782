/* Expert parallelism: send each token to the ranks of its experts, and bring the results back.
 *
 * A plan turns the router's choices into a handle. Dispatch and combine then use that handle, any
 * number of times and in any order, which covers both backward passes.
 *
 * Each *_init function makes a request, as ucc_collective_init does. Start it with
 * ucc_collective_post, again as often as wanted, and free it with ucc_collective_finalize. Every
 * rank of the team posts the same calls in the same order, with or without tokens. On CUDA memory,
 * post enqueues the work on `stream`, so later work on that stream may use the results at once.
 *
 * Zero every argument struct, set `struct_size` to its sizeof, and fill in what is needed. Pointers
 * are to memory of the plan's `mem_type`, and aligned as their elements are. One may be NULL where
 * it is optional or has no elements.
 *
 * R is the team size, E num_experts, L = E / R, K top_k, T this rank's num_tokens, and N the rows
 * that this rank receives. Expert e lives on rank e / L, as its local expert e % L. */
#ifndef STRETTO_EP_H_
#define STRETTO_EP_H_

#include <ucc/api/ucc.h>

BEGIN_C_DECLS

typedef struct stretto_ep_handle* stretto_ep_handle_h;

/** The router's choices on this rank. */
typedef struct stretto_ep_routing {
  const void* topk_idx;      /**< [T, K] experts, or -1 for none. A token may repeat an expert. */
  ucc_datatype_t index_type; /**< UCC_DT_INT32 or UCC_DT_INT64. */
  uint64_t num_tokens;       /**< T * K must be below 2^31. */
  uint32_t top_k;            /**< 1 to 32, equal on all ranks. */
  uint32_t num_experts;      /**< A multiple of R up to 65536, equal on all ranks. */
} stretto_ep_routing_t;

/** Where this rank's tokens go. Each output is optional. */
typedef struct stretto_ep_send_counts {
  int32_t* tokens_per_rank;   /**< [R] tokens with at least one expert on that rank. */
  int32_t* tokens_per_node;   /**< The same per node. Nodes are in order of their lowest rank. */
  int32_t* tokens_per_expert; /**< [E] slots of topk_idx that name that expert. */
  uint8_t* token_in_rank;     /**< [T, R] 1 or 0. */
} stretto_ep_send_counts_t;

typedef struct stretto_ep_count_args {
  size_t struct_size;
  ucc_memory_type_t mem_type; /**< HOST or CUDA. */
  uint32_t sm_budget;         /**< At most this many SMs. Zero takes UCC_TL_CUDA_SM_BUDGET. */
  void* stream;               /**< A cudaStream_t. */
  stretto_ep_routing_t routing;
  stretto_ep_send_counts_t send_counts;
} stretto_ep_count_args_t;

/** Computes the send counts alone. This request is local: other ranks need not post it. */
ucc_status_t stretto_ep_count_init(const stretto_ep_count_args_t* args, ucc_coll_req_h* request,
                                   ucc_team_h team);

/** How received rows are arranged. Within each group they are in order of source rank, then
 *  token, then slot. */
typedef enum {
  /** One row for each token that has an expert here. */
  STRETTO_EP_LAYOUT_BY_RANK = 0,
  /** One row for each slot that names an expert here, grouped by expert. Each group is padded to
   *  a multiple of `expert_alignment` with zero rows, scales and weights. N counts the padding. */
  STRETTO_EP_LAYOUT_BY_EXPERT = 1,
  /** The same rows, with local expert l's from row l * (capacity / L) on, and N = capacity. A slab
   *  is padded as a group is, as far as it has room, and the rest of it is left as it was. */
  STRETTO_EP_LAYOUT_SLABS = 2
} stretto_ep_layout_t;

typedef struct stretto_ep_plan_args {
  size_t struct_size;
  ucc_memory_type_t mem_type; /**< HOST or CUDA, equal on all ranks. */
  uint32_t sm_budget;         /**< For the plan, and for the calls that use its handle. */
  void* stream;
  stretto_ep_routing_t routing; /**< Read when the plan runs, and not needed afterwards. */
  stretto_ep_layout_t layout;   /**< Equal on all ranks. */
  uint32_t expert_alignment;    /**< Equal on all ranks. Zero means 1. */
  /** A bound on every rank's T, equal on all ranks, or zero for none. It is the size that the
   *  selector looks up, and a small one picks the low-latency path. */
  uint64_t max_tokens;
  /** The rows that this rank's receive buffers hold. Rows past it, or past the end of their slab,
   *  are an overflow, which ends the plan with UCC_ERR_NO_RESOURCE on all ranks.
   *  Zero asks for exact sizing: wait for the request, then query the handle for N.
   *  SLABS needs a nonzero multiple of L. */
  uint64_t capacity;
  stretto_ep_send_counts_t send_counts;
  /* What arrives here, before any drop. Each output is optional. */
  int32_t* tokens_per_source; /**< [R] tokens from that rank. */
  int32_t* rows_per_expert;   /**< [L] slots that name that expert, without padding. */
  int64_t* expert_offsets;    /**< [L + 1] each group's first row, then N. Not for BY_RANK. */
  int64_t* expert_load;       /**< [L] running totals, to which rows_per_expert is added. */
  /** For each run of the plan, and of the calls that use its handle, or zero for none. A run that
   *  takes longer ends with UCC_ERR_TIMED_OUT and fails the team. Not for a team that masks. */
  double timeout_seconds;
  /** Nonzero makes an overflow no error: those rows are dropped, and combine leaves them out. Equal
   *  on all ranks. */
  uint64_t drop_overflow;
  /** Nonzero lets the plan run as part of the handle's next call, which must be a dispatch. Until
   *  that has been received, topk_idx is in use, and only the send counts are known. Any request of
   *  the two may report the plan's errors. A graph that captures a dispatch captures the plan too.
   *
   *  Between the GPUs of one node, unless they mask, a SEND of the handle then waits for no other
   *  rank, if it fits UCC_TL_CUDA_SEND_BUFFER_SIZE. Of the calls on such handles, one may be sent
   *  only once the one before the last has been received.
   *  It needs `max_tokens` and a capacity, and is equal on all ranks. */
  uint64_t deferred;
} stretto_ep_plan_args_t;

/** Makes a handle, and the request that fills it. Posting that request again, or replaying a graph
 *  that captured it, reads topk_idx anew into the same handle. An index outside -1 to E - 1 ends
 *  the request with UCC_ERR_INVALID_PARAM on all ranks. Nothing waits for a CUDA plan that has a
 *  capacity, so there that and an overflow end the process, as other failures on a stream do. */
ucc_status_t stretto_ep_plan_init(const stretto_ep_plan_args_t* args, stretto_ep_handle_h* handle,
                                  ucc_coll_req_h* request, ucc_team_h team);

typedef struct stretto_ep_handle_info {
  size_t struct_size;
  ucc_status_t status;      /**< How the plan ended. This is the report of a replayed graph. */
  uint64_t num_rows;        /**< N, had nothing been dropped. */
  uint64_t dropped_rows;    /**< Those that did not fit. Padding counts in BY_EXPERT alone. */
  uint64_t remote_bytes;    /**< Row and scale bytes of this rank's tokens that went to or came from
                                 other ranks in the latest dispatch or combine. */
  uint64_t workspace_bytes; /**< What the library holds for this handle and its team. */
  int32_t* rows_per_expert; /**< Optional: a host array [L] to fill. */
  uint64_t network_bytes;   /**< As remote_bytes, but counting each transfer between nodes. */
} stretto_ep_handle_info_t;

/** Describes the latest plan. Call it after the request, or the replayed graph, has ended. */
ucc_status_t stretto_ep_handle_query(stretto_ep_handle_h handle, stretto_ep_handle_info_t* info);

/** Local. Finalize the handle's requests first, and destroy handles before their team. */
ucc_status_t stretto_ep_handle_destroy(stretto_ep_handle_h handle);

/** A dispatch or combine may be split, to overlap it with other work: post SEND, and later RECEIVE
 *  with otherwise equal arguments. Its buffers are in use until RECEIVE has ended, and no SM is
 *  held in between. A handle may have one call open, and a team two. */
typedef enum {
  STRETTO_EP_PHASE_BOTH = 0,
  STRETTO_EP_PHASE_SEND = 1,
  STRETTO_EP_PHASE_RECEIVE = 2
} stretto_ep_phase_t;

/** Casts turn BF16 rows into FP8 E4M3, with a scale s for each 128 channels (the last group may be
 *  shorter), so that a value is about q * s. amax is the group's largest magnitude, at least 1e-4.
 *  q is rounded to nearest, ties to even, and saturates. */
typedef enum {
  STRETTO_EP_CAST_NONE = 0,
  STRETTO_EP_CAST_FP8 = 1,      /**< s = amax / 448, as a float, and q = x * (448 / amax). */
  STRETTO_EP_CAST_FP8_POW2 = 2, /**< That s rounded up to a power of two, and q = x / s. */
  /** As POW2, but a scale item holds the biased exponents of four groups, lowest byte first.
   *  Bytes past the last group are zero. */
  STRETTO_EP_CAST_FP8_UE8M0 = 3
} stretto_ep_cast_t;

/** A matrix of 4-byte items with a row per token or received row. Strides count items, and two
 *  zeros mean row-major. Ranks may differ in them. */
typedef struct stretto_ep_scales {
  void* data;
  uint64_t row_stride;
  uint64_t column_stride;
} stretto_ep_scales_t;

typedef struct stretto_ep_dispatch_args {
  size_t struct_size;
  void* stream;
  stretto_ep_phase_t phase;
  stretto_ep_cast_t cast;  /**< This and the next four are equal on all ranks. */
  ucc_datatype_t datatype; /**< Any predefined type. FP8 and other opaque rows are UINT8. */
  uint64_t hidden;         /**< Elements in a row. */
  uint32_t scales_per_row; /**< Items of `scales` to carry along. Zero with a cast. */
  uint32_t with_weights;   /**< Nonzero to carry `topk_weights` along. */
  const void* x;           /**< [T, hidden] */
  stretto_ep_scales_t scales;
  const float* topk_weights; /**< [T, K] */
  void* recv_x;              /**< [N, hidden], of bytes after a cast. */
  stretto_ep_scales_t recv_scales;
  /** BY_RANK: [N, K], zero in slots whose expert is elsewhere. Other layouts: [N]. */
  float* recv_topk_weights;
  /** Optional, of the plan's index type. BY_RANK: [N, K], holding the local expert or -1. With a
   *  capacity, the rows from N up to it are filled with -1. Other layouts: [N], holding the slot,
   *  0 to K - 1, that a row stands for. Rows that hold no token are left as they were. */
  void* recv_topk_idx;
  int32_t* recv_source; /**< Optional: [N, 2] source rank and token; -1 in padding rows. */
  /** For SLABS: the items from one slab's first scale to the next one's, which gives each expert a
   *  matrix of its own with the strides of `recv_scales`. Zero for one matrix of all rows. */
  uint64_t recv_scales_slab_stride;
  /** Nonzero to treat every row of the capacity that gets no token as padding. Ranks may differ. */
  uint64_t zero_unused;
} stretto_ep_dispatch_args_t;

ucc_status_t stretto_ep_dispatch_init(const stretto_ep_dispatch_args_t* args,
                                      ucc_coll_req_h* request, stretto_ep_handle_h handle);

/** A rank first sums its rows of a token in slot order, in float32 (by fused multiply-add when
 *  weighted), and rounds to `datatype`. The token's source rank then adds, in float32, the biases
 *  and those sums in rank order, and rounds once more. Both sums start from zero, so a token with
 *  no expert gets its biases.
 *
 *  On GPUs of several nodes, that covers the ranks of the source rank's node. Each other node adds
 *  its ranks' sums and rounds, and the source rank adds those to its result, in node order, and
 *  rounds. */
typedef struct stretto_ep_combine_args {
  size_t struct_size;
  void* stream;
  stretto_ep_phase_t phase;
  uint32_t weighted;       /**< Nonzero to scale rows by `topk_weights`. Not for BY_RANK. */
  ucc_datatype_t datatype; /**< BFLOAT16, FLOAT16 or FLOAT32. */
  uint64_t hidden;
  uint32_t return_weights;   /**< Nonzero to carry `row_weights` back. These four are equal on all
                                  ranks. */
  const void* x;             /**< [N, hidden], in the plan's layout. */
  const float* topk_weights; /**< [T, K], on the token's source rank. */
  const void* bias[2];       /**< Optional: [T, hidden] each. */
  const float* row_weights;  /**< Shaped as dispatch's recv_topk_weights. */
  void* out;                 /**< [T, hidden] */
  float* out_weights; /**< [T, K] each slot's entry of row_weights, or zero if it has no row. */
  /** Optional: [T, K] of the plan's index type, if the experts of `topk_weights` are no longer
   * those of the plan. A token's experts may have changed places, or become -1. A row then takes
   * the weight that is beside its expert, and adds nothing, not even a NaN, if there is none. Nor
   * does an expert that has no row. The order of addition stays the plan's. Of a repeated expert,
   * slots that have not changed keep their rows, and the others match in order. It needs
   * `weighted`, and excludes `return_weights` and the plan's `drop_overflow`. */
  const void* topk_idx;
} stretto_ep_combine_args_t;

ucc_status_t stretto_ep_combine_init(const stretto_ep_combine_args_t* args, ucc_coll_req_h* request,
                                     stretto_ep_handle_h handle);

/** Lets the team's plans, dispatches and combines go on without ranks that are masked. It is local,
 *  but every rank calls it before the team's first plan.
 *
 *  A rank is masked when it dies, when a kernel has waited UCC_TL_CUDA_WAIT_TIMEOUT for it, or by
 *  stretto_ep_mask_rank. It then sends no tokens, and slots that name its experts act as -1 does,
 *  except in the send counts. If it is masked after a plan, a dispatch on that plan may leave its
 *  tokens' rows as they were. From then on the team serves only expert calls. <stretto/rejoin.h>
 *  takes a rank back. On GPUs of several nodes, each rank then sums and sends as a node. */
ucc_status_t stretto_ep_enable_masking(ucc_team_h team);

/** Masks another rank, for calls in flight too. It is local: the other ranks follow by themselves,
 *  and the calls of the masked one fail. */
ucc_status_t stretto_ep_mask_rank(ucc_team_h team, uint32_t rank);

/** Fills the host array `masked` [R] with 1 for each masked rank, and otherwise 0. It covers every
 *  call, and every replay of a graph, that has ended. */
ucc_status_t stretto_ep_masked_ranks(ucc_team_h team, int32_t* masked);

/** The same for `masked` in CUDA memory. It enqueues a copy on `stream`, which covers the calls
 *  before it there, and does not wait. A graph may capture it. */
ucc_status_t stretto_ep_masked_ranks_on_stream(ucc_team_h team, int32_t* masked, void* stream);

END_C_DECLS

#endif
