// What a plan leaves in device memory. A rank keeps the routes of its own tokens only, so the size
// is known before any count has been exchanged.
#pragma once

#include "components/tl/cuda/kernels/division.h"

namespace stretto::gpu {

// For one slot of topk_idx. A slot that is empty or was dropped has no expert.
struct alignas(8) Route {
  std::int32_t expert;
  std::uint32_t row;  // In the receive buffers of the expert's rank.
};

// Received rows that hold no token and must be filled.
struct alignas(8) Gap {
  std::uint32_t first;
  std::uint32_t end;
};

// The barrier at which a SEND has arrived, and which its RECEIVE awaits.
struct OpenCall {
  std::uint64_t barrier;
  std::uint16_t blocks[most_ranks];
};

struct RouteTable {
  Route* routes;                // [T, K]
  Gap* gaps;                    // Each local expert's padding. By rank, one from N to the capacity.
  std::uint32_t* rows;          // N.
  std::uint32_t* plan_id;       // Which of the team's calls planned it, alike on all ranks.
  std::uint64_t* remote_bytes;  // What each warp of the latest dispatch or combine counted.
  OpenCall* open_call;
  std::uint32_t top_k;
  Divisor experts_per_rank;
  bool by_rank;
};

// A route as it is staged for the expert's rank.
struct SlotRecord {
  std::int32_t expert;
  std::uint32_t row;
  float weight;
};

// Half a window holds rows, records and 4-byte items for the tokens of one round.
struct WindowLayout {
  std::uint32_t tokens;
  std::uint32_t rows_per_token;
  std::uint32_t items_per_token;
  std::uint32_t row_stride;
  std::uint64_t records_offset;
  std::uint64_t items_offset;
};

// What dispatch and combine have in common.
struct ExchangeParams {
  Fabric fabric;
  RouteTable table;
  WindowLayout window;
  Cut cut;                    // Of this rank's own rows.
  const float* topk_weights;  // Null if the call has none.
  bool lacks_buffers;         // The call must fail if this rank has any rows.
  bool sends_only;
};

struct ReceiveParams {
  Fabric fabric;
  const OpenCall* open_call;
};

Kernel<ReceiveParams> receive_kernel();

}  // namespace stretto::gpu
