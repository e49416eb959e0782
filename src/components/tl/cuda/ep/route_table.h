// What a plan leaves in device memory. A rank keeps the routes of its own tokens only, so the size
// is known before any count has been exchanged.
#pragma once

#include "components/tl/cuda/device/division.h"

namespace stretto::gpu {

// The destination of one slot of topk_idx. A slot that is empty or was dropped has no expert.
struct alignas(8) Route {
  // In place of the expert, until a plan that a dispatch may overlap has written the route.
  static constexpr std::int32_t unsorted = -2;

  std::int32_t expert;
  std::uint32_t row;  // In the receive buffers of the expert's rank.
};

// Received rows that hold no token and must be filled.
struct alignas(8) Gap {
  std::uint32_t first;
  std::uint32_t end;
};

// What a SEND leaves for its RECEIVE: the barrier at which it has arrived, or its number among the
// buffered calls.
struct PendingCall {
  std::uint64_t barrier;
  std::uint64_t buffered_call;
  std::uint16_t blocks[max_ranks];
};

// Pointers to a handle's routes and counters on the device.
struct RouteTable {
  Route* routes;                // [T, K]
  Gap* gaps;                    // Each local expert's padding. By rank, one from N to the capacity.
  std::uint32_t* rows;          // N.
  std::uint32_t* plan_id;       // The number of the call that planned it, equal on all ranks.
  std::uint64_t* remote_bytes;  // What each warp of the latest dispatch or combine counted.
  PendingCall* pending_call;
  std::uint32_t top_k;
  Divisor experts_per_rank;
  bool by_rank;
};

// What a plan that sorts all ranks' slots leaves beside its RouteTable.
struct TeamRouteTable {
  Route* routes;               // [R, max_tokens, K]. RouteTable::routes is this rank's part.
  std::uint32_t* most_tokens;  // Of any rank. Only a deferred plan writes it.
  std::uint32_t max_tokens;
};

// A route with its weight, as it is sent to the expert's rank.
struct SlotRecord {
  // In place of the row, for a slot that a combine between nodes leaves out.
  static constexpr std::uint32_t left_out = UINT32_MAX;

  std::int32_t expert;
  std::uint32_t row;
  float weight;
};

// The layout of half a window: rows, records and 4-byte items for the tokens of one round.
struct WindowLayout {
  std::uint32_t tokens;
  std::uint32_t rows_per_token;
  std::uint32_t items_per_token;
  std::uint32_t row_stride;
  std::uint64_t records_offset;
  std::uint64_t items_offset;
};

// Shorter pieces of a row are not worth a warp of their own.
inline constexpr std::uint32_t min_copied_piece_bytes = 2 * kib;

// The parameters that dispatch and combine share.
struct ExchangeParams {
  DeviceCommunicator dev_comm;
  RouteTable table;
  WindowLayout window;
  RowSplit split;               // Of this rank's own rows.
  const float* topk_weights;    // Null if the call has none.
  std::uint64_t completion_id;  // Zero unless the host needs it to unmap a buffer.
  bool prefers_direct;          // If all ranks do, and are mapped, no row goes through a window.
  bool lacks_buffers;           // The call must fail if this rank has any rows.
  bool sends_only;
};

// The parameters of the kernel of a RECEIVE phase.
struct ReceiveParams {
  DeviceCommunicator dev_comm;
  const PendingCall* pending_call;
};

Kernel<ReceiveParams> receive_kernel();

}  // namespace stretto::gpu
