// An expert-parallel job, described fully enough that any rank can work out every rank's data.
#pragma once

#include <stretto/ep.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "base/types.h"

namespace stretto::perf::ep {

enum class Routing : std::uint8_t {
  distinct,    // Each token names top_k different experts, as a router does.
  ragged,      // Experts repeat, and slots and whole tokens are empty.
  one_expert,  // Every slot names the last expert.
};

enum class ScaleOrder : std::uint8_t { rows, padded_rows, columns };

// Which optional outputs the calls ask for.
enum class Extras : std::uint8_t { none, usual, all };

inline constexpr double exact = 0;
inline constexpr double any_routing = std::numeric_limits<double>::infinity();

// The shapes, types and options of a plan, dispatch and combine on all ranks.
struct Workload {
  Rank ranks() const { return static_cast<Rank>(tokens.size()); }
  std::uint32_t experts() const { return local_experts * ranks(); }
  Rank node_of(Rank rank) const { return nodes.empty() ? 0 : nodes[rank]; }
  Rank node_count() const {
    return nodes.empty() ? 1 : 1 + *std::max_element(nodes.begin(), nodes.end());
  }
  bool by_rank() const { return layout == STRETTO_EP_LAYOUT_BY_RANK; }
  bool casts() const { return cast != STRETTO_EP_CAST_NONE; }

  // The bytes and the scale items of one received row.
  std::size_t received_bytes() const;
  std::uint32_t received_scales() const;

  std::string describe() const;

  std::vector<std::uint64_t> tokens = {};  // The token count of each rank.
  std::vector<Rank> nodes = {};  // Each rank's node, numbered as they appear. Empty if unknown.
  bool sums_by_node = false;     // As GPUs do. A token is then sent once for each node, both ways.
  bool ranks_act_as_nodes = false;  // In those sums and transfers, as when GPUs mask between nodes.
  std::uint64_t seed = 0;

  std::uint32_t top_k = 4;
  std::uint32_t local_experts = 4;
  ucc_datatype_t index_type = UCC_DT_INT64;
  Routing routing = Routing::distinct;
  double skew = 0;                             // Zero is uniform, and more favours the low experts.
  std::optional<std::int64_t> bad_index = {};  // Overwrites the expert index in rank 0's last slot.

  stretto_ep_layout_t layout = STRETTO_EP_LAYOUT_BY_RANK;
  std::uint32_t alignment = 0;
  double capacity_factor = exact;  // A rank's capacity divided by the rows it needs in round 0.
  bool drops_overflow = false;
  std::uint64_t max_tokens = 0;
  bool defers_plan = false;
  std::uint32_t sm_budget = 0;
  Extras extras = Extras::all;
  std::uint64_t hidden = 256;

  bool dispatches = true;
  ucc_datatype_t datatype = UCC_DT_BFLOAT16;
  stretto_ep_cast_t cast = STRETTO_EP_CAST_NONE;
  std::uint32_t scales_per_row = 0;
  ScaleOrder scale_order = ScaleOrder::rows;
  ScaleOrder recv_scale_order = ScaleOrder::rows;
  bool with_weights = true;
  bool zeroes_unused = false;

  bool combines = true;
  ucc_datatype_t combine_type = UCC_DT_BFLOAT16;
  bool weighted = false;
  bool changes_slots = false;  // Combine's own topk_idx moves some experts, and leaves out others.
  unsigned biases = 0;         // A bit for each of combine's two biases.
  bool return_weights = false;
};

// Such as "bfloat16".
std::string_view name_of(ucc_datatype_t datatype);
std::size_t bytes_per_element(ucc_datatype_t datatype);

}  // namespace stretto::perf::ep
