#pragma once

#include <set>

#include "algorithms/harness/random.h"
#include "simulation/cluster.h"

namespace stretto::test::simulation {

struct LayerOptions {
  std::uint64_t seed = 1;
  std::uint32_t max_tokens = 20;  // Rank 1 has that many, rank 2 none, and others a random number.
  std::uint32_t top_k = 8;
  std::uint32_t local_experts = 2;
  bool by_rank = false;
  std::uint32_t hidden = 36;
  bool favours_rank_0 = false;   // Rank 1 names only its experts.
  std::uint64_t capacity = 0;    // Rows beyond it are dropped.
  std::set<Rank> absent = {};    // They are masked before or during the plan.
  std::set<Rank> stopping = {};  // They are masked later, so their share of a result is open.
};

// One MoE layer in float32 on all ranks of a cluster: its buffers, and the results that
// <stretto/ep.h> promises for the rows that cross between nodes.
class Layer : NonMovable {
 public:
  Layer(const Cluster& cluster, const LayerOptions& options);

  // Each rank's thread makes these calls.
  void plan(Gpu& gpu) { gpu.plan(ranks_[gpu.rank()].handle); }
  void dispatch(Gpu& gpu, Phase phase);
  void combine(Gpu& gpu, Phase phase);

  void expect_plan() const;
  void expect_dispatch() const;
  void expect_combine() const;

  // How often a token must enter another node.
  std::uint64_t crossings() const;
  std::int32_t& first_index_of(Rank rank) { return ranks_[rank].topk_idx.front(); }
  const gpu::PlanReport& report_of(Rank rank) const { return ranks_[rank].handle.report; }

 private:
  static constexpr std::int64_t no_row = -1;
  static constexpr float untouched = -7;

  struct Slot {
    Rank source;
    std::uint32_t index;  // In its topk_idx.
  };

  struct RankData {
    std::uint32_t tokens = 0;
    std::vector<std::int32_t> topk_idx;
    std::vector<float> weights, x, scales;
    std::vector<std::int64_t> row_of_slot;  // On its expert's rank.
    std::vector<Slot> slot_of_row;          // By rank, the token's first there.
    std::uint64_t rows = 0;                 // With the dropped ones.

    Handle handle;
    std::vector<std::int32_t> tokens_per_source, tokens_per_node, recv_source;
    std::vector<float> recv_x, recv_scales, expert_out, row_weights, out, out_weights;
  };

  void assign_rows();
  std::vector<float> combined(Rank rank, std::uint32_t token, bool with_stopping) const;
  void allocate(RankData& data, Random& random) const;
  std::span<const float> row_in(const std::vector<float>& rows, std::size_t row) const {
    return std::span(rows).subspan(row * options_.hidden, options_.hidden);
  }
  bool is_checked(Rank rank) const {
    return !options_.absent.contains(rank) && !options_.stopping.contains(rank);
  }
  Rank owner_of(std::int32_t expert) const { return expert / options_.local_experts; }
  bool is_remote(Rank one, Rank other) const {
    return nodes_.group_of(one) != nodes_.group_of(other);
  }
  // A token's slots that have a row on another node, by node and then by rank.
  using RemoteSlots = std::map<Rank, std::map<Rank, std::vector<std::uint32_t>>>;
  RemoteSlots remote_slots(Rank rank, std::uint32_t token) const;
  float sum_on(Rank owner, const RankData& source, const std::vector<std::uint32_t>& slots,
               std::uint32_t column) const;

  const Grouping& nodes_;
  LayerOptions options_;
  std::vector<RankData> ranks_;
};

}  // namespace stretto::test::simulation
