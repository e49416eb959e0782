// The kernel parameters of buffered calls, whose SEND waits for no other rank.
#pragma once

#include "components/tl/cuda/ep/combine_params.h"
#include "components/tl/cuda/ep/dispatch_params.h"
#include "components/tl/cuda/ep/plan_params.h"

namespace stretto::gpu {

// Where a call's data lies in each rank's send buffers. A buffer starts with room for all ranks'
// topk_idx, as [R, max_tokens, K] of int32. Rows and 4-byte items for `max_tokens` tokens follow.
struct BufferLayout {
  std::uint64_t arena_offset;  // Of the first buffer.
  std::uint64_t buffer_bytes;
  std::uint64_t rows_offset;
  std::uint64_t items_offset;
  std::uint32_t row_stride;
  std::uint32_t rows_per_token;
  std::uint32_t items_per_token;
};

// The parameters of a kernel of a buffered dispatch or combine.
template <class CallParams>
struct BufferedParams {
  CallParams call;
  BufferLayout layout;
  TeamRouteTable team_table;
  RowSplit team_split;  // Of all ranks' rows, as they are sent.
};

// The parameters of a dispatch's SEND, which may also begin a deferred plan.
struct SendTokensParams : BufferedParams<DispatchParams> {
  stretto_ep_routing_t routing;
  std::uint64_t capacity;
  std::int32_t* tokens_per_source;
  bool sends_plan;
  bool sends_rows;
};

// The parameters of the kernel that ends a deferred plan. The routing is all ranks' topk_idx in
// this rank's first send buffer.
struct DeferredPlanParams {
  PlanParams plan;
  std::uint64_t buffer_bytes;
  TeamRouteTable team_table;
};

Kernel<SendTokensParams> send_tokens_kernel();
Kernel<DeferredPlanParams> deferred_plan_kernel(bool by_rank);
Kernel<BufferedParams<DispatchParams>> receive_tokens_kernel();
Kernel<BufferedParams<CombineParams>> send_rows_kernel();
Kernel<BufferedParams<CombineParams>> sum_rows_kernel();

}  // namespace stretto::gpu
