// Groups this rank's tokens by node, with a block for each node and a thread for each token. It
// runs after a count or a plan. Routes within this node are renumbered for the intranode kernels,
// and tokens for another node get their offsets in its chunks.
#include "components/tl/cuda/device/warp.cuh"
#include "components/tl/cuda/ep/internode/params.h"

namespace stretto::gpu {
namespace {

// One block's work for one destination node.
class NodeLayout {
 public:
  __device__ NodeLayout(const NodeLayoutParams& params, Rank node)
      : params_(params),
        relay_map_(params.relay_map),
        node_(node),
        tokens_(params.routing.num_tokens),
        top_k_(params.routing.top_k) {}

  __device__ void count_tokens() const {
    std::uint32_t named = 0;
    for (std::uint32_t first = 0; first < tokens_; first += node_layout_threads) {
      const std::uint32_t token = first + threadIdx.x;
      named += __syncthreads_count(token < tokens_ && names_node(token));
    }
    if (threadIdx.x == 0) {
      params_.tokens_per_node[node_] = named;
    }
  }

  __device__ void renumber() const {
    const Divisor per_rank = params_.experts_per_rank;
    for (std::uint32_t slot = threadIdx.x; slot < tokens_ * top_k_; slot += node_layout_threads) {
      Route route = params_.routes[slot];
      const auto expert = static_cast<std::uint32_t>(route.expert);
      if (is_on_node(route.expert)) {
        route.expert = relay_map_.locations[expert / per_rank].index * per_rank + expert % per_rank;
      } else {
        route.expert = ep::no_expert;
      }
      params_.intranode_routes[slot] = route;
    }
  }

  __device__ void compute_offsets() const {
    const std::uint32_t send_queue = relay_map_.send_queue_to(node_);
    std::uint32_t* token_offsets =
        params_.token_offsets + send_queue * (std::uint64_t{tokens_} + 1);
    std::uint32_t offset = 0;
    std::uint32_t token_rank_pairs = 0;
    for (std::uint32_t first = 0; first < tokens_; first += node_layout_threads) {
      const std::uint32_t token = first + threadIdx.x;
      const std::uint32_t ranks = token < tokens_ ? __popcll(ranks_on_node(token)) : 0;
      const Sums sent = sum_over_block(ranks != 0 ? 1 : 0);
      if (token < tokens_) {
        token_offsets[token] = offset + sent.before;
      }
      offset += sent.total;
      token_rank_pairs += sum_over_block(ranks).total;
    }
    if (threadIdx.x == 0) {
      token_offsets[tokens_] = offset;
      params_.state->token_rank_pairs[send_queue] = token_rank_pairs;
    }
  }

 private:
  struct Sums {
    std::uint32_t before;
    std::uint32_t total;
  };

  __device__ static Sums sum_over_block(std::uint32_t value) {
    __shared__ std::uint32_t by_warp[node_layout_threads / warp_size];
    const std::uint32_t in_warp = inclusive_scan(value);
    __syncthreads();
    if (lane() == warp_size - 1) {
      by_warp[warp_in_block()] = in_warp;
    }
    __syncthreads();
    const std::uint32_t warps = inclusive_scan(by_warp[lane()]);
    return {from_lane(warp_in_block(), warps) - by_warp[warp_in_block()] + in_warp - value,
            from_lane(warp_size - 1, warps)};
  }

  __device__ Rank rank_of(std::int64_t expert) const {
    return static_cast<std::uint32_t>(expert) / params_.experts_per_rank;
  }

  __device__ bool is_on_node(std::int64_t index) const {
    return index >= 0 && index < params_.routing.num_experts &&
           relay_map_.locations[rank_of(index)].node == node_;
  }

  // Reads topk_idx, so dropped slots count too.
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

  const NodeLayoutParams& params_;
  const RelayMap& relay_map_;
  Rank node_;
  std::uint32_t tokens_;
  std::uint32_t top_k_;
};

__global__ __launch_bounds__(node_layout_threads) void node_layout(
    const __grid_constant__ NodeLayoutParams params) {
  for (Rank node = blockIdx.x; node < params.relay_map.nodes; node += gridDim.x) {
    const NodeLayout node_layout(params, node);
    if (params.tokens_per_node != nullptr) {
      node_layout.count_tokens();
    }
    if (params.routes != nullptr) {
      node == params.relay_map.node ? node_layout.renumber() : node_layout.compute_offsets();
    }
  }
}

}  // namespace

Kernel<NodeLayoutParams> node_layout_kernel() {
  return {reinterpret_cast<const void*>(node_layout)};
}

}  // namespace stretto::gpu
