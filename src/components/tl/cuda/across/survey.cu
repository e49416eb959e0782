// Sorts this rank's tokens by node, with a block for a node and a thread for a token. It follows a
// count or a plan. Routes within this node are renumbered for the one-node kernels, and tokens for
// another node get their places in its parcels.
#include "components/tl/cuda/across/params.h"
#include "components/tl/cuda/kernels/warp.cuh"

namespace stretto::gpu {
namespace {

class Survey {
 public:
  __device__ Survey(const SurveyParams& params, Rank node)
      : params_(params),
        geography_(params.geography),
        node_(node),
        tokens_(params.routing.num_tokens),
        top_k_(params.routing.top_k) {}

  __device__ void count_named() const {
    std::uint32_t named = 0;
    for (std::uint32_t first = 0; first < tokens_; first += survey_threads) {
      const std::uint32_t token = first + threadIdx.x;
      named += __syncthreads_count(token < tokens_ && names_node(token));
    }
    if (threadIdx.x == 0) {
      params_.tokens_per_node[node_] = named;
    }
  }

  __device__ void renumber() const {
    const Divisor per_rank = params_.experts_per_rank;
    for (std::uint32_t slot = threadIdx.x; slot < tokens_ * top_k_; slot += survey_threads) {
      Route route = params_.routes[slot];
      const auto expert = static_cast<std::uint32_t>(route.expert);
      if (is_on_node(route.expert)) {
        route.expert = geography_.of[expert / per_rank].index * per_rank + expert % per_rank;
      } else {
        route.expert = ep::no_expert;
      }
      params_.near_routes[slot] = route;
    }
  }

  __device__ void place() const {
    const std::uint32_t exit = geography_.exit_to(node_);
    std::uint32_t* places = params_.places + exit * (std::uint64_t{tokens_} + 1);
    std::uint32_t placed = 0;
    std::uint32_t crossings = 0;
    for (std::uint32_t first = 0; first < tokens_; first += survey_threads) {
      const std::uint32_t token = first + threadIdx.x;
      const std::uint32_t ranks = token < tokens_ ? __popcll(ranks_on_node(token)) : 0;
      const Sums leaving = sum_over_block(ranks != 0 ? 1 : 0);
      if (token < tokens_) {
        places[token] = placed + leaving.before;
      }
      placed += leaving.total;
      crossings += sum_over_block(ranks).total;
    }
    if (threadIdx.x == 0) {
      places[tokens_] = placed;
      params_.ledger->crossings[exit] = crossings;
    }
  }

 private:
  struct Sums {
    std::uint32_t before;
    std::uint32_t total;
  };

  __device__ static Sums sum_over_block(std::uint32_t value) {
    __shared__ std::uint32_t by_warp[survey_threads / warp_size];
    const std::uint32_t in_warp = running_sum(value);
    __syncthreads();
    if (lane() == warp_size - 1) {
      by_warp[warp_in_block()] = in_warp;
    }
    __syncthreads();
    const std::uint32_t warps = running_sum(by_warp[lane()]);
    return {from_lane(warp_in_block(), warps) - by_warp[warp_in_block()] + in_warp - value,
            from_lane(warp_size - 1, warps)};
  }

  __device__ Rank rank_of(std::int64_t expert) const {
    return static_cast<std::uint32_t>(expert) / params_.experts_per_rank;
  }

  __device__ bool is_on_node(std::int64_t index) const {
    return index >= 0 && index < params_.routing.num_experts &&
           geography_.of[rank_of(index)].node == node_;
  }

  // As the router chose, before any drop.
  __device__ bool names_node(std::uint32_t token) const {
    bool named = false;
    for (std::uint32_t column = 0; column < top_k_; ++column) {
      named = is_on_node(ep::index_at(params_.routing, token * top_k_ + column)) || named;
    }
    return named;
  }

  __device__ RankSet ranks_on_node(std::uint32_t token) const {
    RankSet ranks = 0;
    for (std::uint32_t column = 0; column < top_k_; ++column) {
      const std::int32_t expert = params_.routes[token * top_k_ + column].expert;
      ranks |= is_on_node(expert) ? RankSet{1} << rank_of(expert) : 0;
    }
    return ranks;
  }

  const SurveyParams& params_;
  const Geography& geography_;
  Rank node_;
  std::uint32_t tokens_;
  std::uint32_t top_k_;
};

__global__ __launch_bounds__(survey_threads) void survey(
    const __grid_constant__ SurveyParams params) {
  for (Rank node = blockIdx.x; node < params.geography.nodes; node += gridDim.x) {
    const Survey survey(params, node);
    if (params.tokens_per_node != nullptr) {
      survey.count_named();
    }
    if (params.routes != nullptr) {
      node == params.geography.node ? survey.renumber() : survey.place();
    }
  }
}

}  // namespace

Kernel<SurveyParams> survey_kernel() { return {reinterpret_cast<const void*>(survey)}; }

}  // namespace stretto::gpu
