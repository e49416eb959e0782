// What the kernels of calls that span nodes are given.
#pragma once

#include <stretto/channels.h>

#include "components/tl/cuda/across/geography.h"
#include "components/tl/cuda/kernels/combine.h"
#include "components/tl/cuda/kernels/dispatch.h"
#include "components/tl/cuda/kernels/plan.h"

namespace stretto::gpu {

// A call holds a lane from its first half to its second: two may be open while a third runs. At
// each dock a lane is a ring of parcels, and two signals count the parcels and their answers.
inline constexpr std::uint32_t ferry_lanes = 3;
inline constexpr std::uint32_t lane_depth = 8;
inline constexpr std::uint32_t parcels_per_dock = ferry_lanes * lane_depth;
inline constexpr std::uint32_t ferry_signals = 2 * ferry_lanes;

// The same on all ranks between calls. It lives on the device so that graphs replay.
struct Lanes {
  std::uint64_t rounds[ferry_lanes];
  std::uint32_t busy[ferry_lanes];
};

// What a handle's kernels leave for each other, and for the host.
struct FarLedger {
  std::uint64_t remote_bytes;  // Of the latest call, with the ranks of other nodes.
  std::uint64_t network_bytes;
  std::uint32_t most_tokens;            // Of any rank.
  std::uint32_t lane;                   // Of the open call.
  std::uint32_t crossings[most_ranks];  // For each exit: pairs of a token and a rank behind it.
};

struct FerryParams {
  stretto_channels_device_t channels;
  Geography geography;
  std::byte* docks;
  Lanes* lanes;
  FarLedger* ledger;
  std::uint32_t parcel_bytes;
  std::uint32_t signature;
};

struct alignas(16) ParcelHeader {
  std::uint32_t signature;
  std::uint32_t tokens;    // That the parcel holds. In a plan's, all that its rank has.
  std::uint64_t capacity;  // In a plan's.
};

// After its header, a parcel has the records of its tokens, then their 4-byte items, then their
// rows. It has no gaps, so that it is one put.
struct ParcelFormat {
  static constexpr std::uint32_t most_overhead = sizeof(ParcelHeader) + vector_bytes + line_bytes;

  constexpr std::uint32_t items_offset(std::uint32_t tokens) const {
    return round_up(sizeof(ParcelHeader) + tokens * top_k * sizeof(SlotRecord), vector_bytes);
  }
  constexpr std::uint32_t rows_offset(std::uint32_t tokens) const {
    return round_up(items_offset(tokens) + tokens * items * sizeof(std::uint32_t), line_bytes);
  }
  constexpr std::uint32_t bytes(std::uint32_t tokens) const {
    return rows_offset(tokens) + tokens * row_stride;
  }

  std::uint32_t top_k;
  std::uint32_t items;  // Of each token.
  std::uint32_t row_stride;
};

// What dispatch and combine have in common.
struct CrossingParams {
  FerryParams ferry;
  const Route* routes;          // With experts numbered across the whole team.
  const std::uint32_t* places;  // [exits, T + 1] how many earlier tokens leave by that exit.
  ParcelFormat format;
  std::uint32_t tokens;
  std::uint32_t tokens_per_round;
  std::uint32_t payload_bytes;
  std::uint32_t berth_bytes;     // A guest's share of half a window.
  std::uint32_t rows_in_window;  // For each of its tokens.
  bool second_half;
};

// `near` is what the kernel for this node's share gets.
template <class NearParams>
struct FarParams {
  NearParams near;
  CrossingParams crossing;
};

struct FarPlanParams {
  PlanParams plan;
  FerryParams ferry;
};

// A plan's parcel is a header and a tally.
STRETTO_HOST_DEVICE inline std::uint32_t tally_parcel_bytes(TallyIndex index) {
  return round_up(sizeof(ParcelHeader) + index.size() * sizeof(std::uint32_t), vector_bytes);
}

inline constexpr std::uint32_t survey_threads = 1024;

struct SurveyParams {
  Geography geography;
  stretto_ep_routing_t routing;
  Divisor experts_per_rank;
  std::int32_t* tokens_per_node;  // Optional.
  // The rest is null for a count.
  const Route* routes;
  Route* near_routes;
  std::uint32_t* places;
  FarLedger* ledger;
};

Kernel<SurveyParams> survey_kernel();
Kernel<FarPlanParams> far_plan_kernel(bool by_rank);
Kernel<FarParams<DispatchParams>> far_dispatch_kernel();
Kernel<FarParams<CombineParams>> far_combine_kernel();

}  // namespace stretto::gpu
