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

// What a deferred plan leaves in device memory, beside its RouteTable.
struct TeamRoutes {
  Route* routes;               // [R, max_tokens, K]. RouteTable::routes is this rank's part.
  std::uint32_t* most_tokens;  // Of any rank.
  std::uint32_t max_tokens;
};

// The parameters of a kernel that sends or receives a buffered dispatch or combine.
template <class CallParams>
struct BufferedParams {
  CallParams call;
  BufferLayout layout;
  TeamRoutes team_routes;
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
  TeamRoutes team_routes;
};

Kernel<SendTokensParams> send_tokens_kernel();
Kernel<DeferredPlanParams> deferred_plan_kernel(bool by_rank);
Kernel<BufferedParams<DispatchParams>> receive_tokens_kernel();
Kernel<BufferedParams<CombineParams>> send_rows_kernel();
Kernel<BufferedParams<CombineParams>> sum_rows_kernel();

}  // namespace stretto::gpu
