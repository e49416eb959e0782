/* A matrix product whose inner dimension is split among the ranks, fused with the reduce-scatter of
 * its rows.
 *
 * Rank r holds A_r [m, k] and B_r [k, n], and the result is the sum over r of
 * (A_r B_r)[i, j] * a_scale_r[i] * b_scale_r[j]. Each product accumulates in float32, and travels
 * to the owner of its rows as BF16. The owner scales the products, adds them in rank order in
 * float32, and rounds to BF16.
 *
 * With R ranks, each gets m / R consecutive rows, in rank order, and the first m % R get one more.
 *
 * The init function makes a request, as ucc_collective_init does. Start it with
 * ucc_collective_post, again as often as wanted, and free it with ucc_collective_finalize. Post
 * enqueues the work on `stream`, and may be captured in a CUDA graph. Every rank of the team posts
 * the same calls in the same order. The ranks must be on one node, with peer access between their
 * GPUs. */
#ifndef STRETTO_MATMUL_H_
#define STRETTO_MATMUL_H_

#include <ucc/api/ucc.h>

BEGIN_C_DECLS

typedef enum {
  STRETTO_MATMUL_FP8_E4M3 = 0, /**< Needs sm_89 or later. */
  STRETTO_MATMUL_BFLOAT16 = 1
} stretto_matmul_input_t;

/** A, or the transpose of B: vectors of k elements. */
typedef struct stretto_matmul_operand {
  const void* data;    /**< Aligned to 16 bytes, as each vector must be. */
  uint64_t stride;     /**< Elements from one vector to the next. Zero means k. */
  const float* scales; /**< Optional. */
  uint64_t num_scales; /**< 0 for none, 1 for the whole tensor, or one for each vector. */
} stretto_matmul_operand_t;

/** When a run reached each stage on this rank, in nanoseconds of the GPU's clock. */
typedef struct stretto_matmul_timeline {
  uint64_t rounds;    /**< How many chunks each rank sent each owner. */
  uint64_t begun;     /**< All ranks had begun. */
  uint64_t delivered; /**< All of this rank's chunks for others were in their owners' memory. */
  uint64_t computed;  /**< Its last product, which is for its own rows, had ended. */
  uint64_t arrived;   /**< All ranks' chunks were known to be in its memory. */
  uint64_t summed;    /**< Its output was complete. */
} stretto_matmul_timeline_t;

/** Zero it, set `struct_size` to its sizeof, and fill in what is needed. All pointers are to CUDA
 *  memory of this rank's GPU. */
typedef struct stretto_matmul_reduce_scatter_args {
  size_t struct_size;
  void* stream; /**< A cudaStream_t. */
  uint64_t m;   /**< Any number below 2^31. This and the next two are equal on all ranks. */
  uint64_t n;   /**< A multiple of 8. */
  ucc_reduction_op_t op; /**< UCC_OP_SUM or UCC_OP_AVG. */
  stretto_matmul_input_t input;
  uint64_t k;                 /**< A positive multiple of 16, or of 8 for BF16. */
  stretto_matmul_operand_t a; /**< m vectors: A is row-major. */
  stretto_matmul_operand_t b; /**< n vectors: B is column-major, as a linear layer's weight is. */
  /** Nonzero lets FP8 products keep their running sums in the tensor cores' shorter format. */
  uint32_t fast_accumulation;
  void* out; /**< [this rank's rows, n] of BF16, aligned to 16 bytes. NULL if it has no rows. */
  stretto_matmul_timeline_t* timeline; /**< Optional. */
} stretto_matmul_reduce_scatter_args_t;

ucc_status_t stretto_matmul_reduce_scatter_init(const stretto_matmul_reduce_scatter_args_t* args,
                                                ucc_coll_req_h* request, ucc_team_h team);

END_C_DECLS

#endif
