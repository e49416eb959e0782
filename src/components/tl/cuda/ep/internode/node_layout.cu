// Groups this rank's tokens by node, with a block for each node and a thread for each token.
//
// Before a plan it reads topk_idx, and finds how full a chunk can get. After the plan it reads the
// routes, which lack the dropped slots. Those within this node are renumbered for the intranode
// kernels, and tokens for another node get their offsets in its chunks.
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

  __device__ void run() const {
    if (node_ == relay_map_.node && params_.routes != nullptr) {
      renumber();
      return;
    }
    const bool has_queue = node_ != relay_map_.node && params_.offsets != nullptr;
    const std::uint32_t send_queue = relay_map_.send_queue_to(node_);
    QueueOffset* offsets =
        has_queue ? params_.offsets + send_queue * (std::uint64_t{tokens_} + 1) : nullptr;
    const std::uint32_t tokens = compute_offsets(offsets);
    if (threadIdx.x == 0 && params_.tokens_per_node != nullptr) {
      params_.tokens_per_node[node_] = tokens;
    }
    if (has_queue && params_.max_pairs != nullptr) {
      find_max_pairs(offsets, params_.max_pairs[send_queue * round_lengths + lane()]);
    }
  }

 private:
  struct Sums {
    std::uint32_t before;
    std::uint32_t total;
  };

  __device__ void renumber() const {
    const Divisor per_rank = params_.experts_per_rank;
    for (std::uint32_t slot = threadIdx.x; slot < tokens_ * top_k_; slot += blockDim.x) {
      Route route = params_.routes[slot];
      const auto expert = static_cast<std::uint32_t>(route.expert);
      if (is_on_node(route.expert)) {
        route.expert = location_of(expert).index * per_rank + expert % per_rank;
      } else {
        route.expert = ep::no_expert;
      }
      params_.intranode_routes[slot] = route;
    }
  }

  // Returns how many tokens go to the node. `offsets` may be null.
  __device__ std::uint32_t compute_offsets(QueueOffset* offsets) const {
    constexpr unsigned token_bits = 11;  // One sum counts both the tokens and their ranks.
    static_assert(NodeLayoutParams::max_threads < 1U << token_bits);
    QueueOffset earlier{};
    const auto after = [&](std::uint32_t sum) -> QueueOffset {
      return {earlier.tokens + sum % (1U << token_bits), earlier.pairs + (sum >> token_bits)};
    };
    for (std::uint32_t first = 0; first < tokens_; first += blockDim.x) {
      const std::uint32_t token = first + threadIdx.x;
      const std::uint32_t ranks = token < tokens_ ? __popcll(ranks_on_node(token)) : 0;
      const Sums sent = sum_over_block(ranks << token_bits | (ranks != 0 ? 1 : 0));
      if (offsets != nullptr && token < tokens_) {
        offsets[token] = after(sent.before);
      }
      earlier = after(sent.total);
    }
    if (offsets != nullptr && threadIdx.x == 0) {
      offsets[tokens_] = earlier;
    }
    return earlier.tokens;
  }

  // Each lane takes one round length, and the warps share the rounds.
  __device__ void find_max_pairs(const QueueOffset* offsets, std::uint32_t& max_pairs) const {
    if (warp_in_block() == 0) {
      max_pairs = 0;
    }
    __syncthreads();
    const std::uint32_t length = round_length(lane());
    std::uint32_t most = 0;
    for (std::uint32_t first = warp_in_block() * length; first < tokens_;
         first += warps_in_block() * length) {
      const std::uint32_t end = std::min(first + length, tokens_);
      most = std::max(most, offsets[end].pairs - offsets[first].pairs);
    }
    atomicMax(&max_pairs, most);
  }

  __device__ static Sums sum_over_block(std::uint32_t value) {
    __shared__ std::uint32_t by_warp[NodeLayoutParams::max_threads / warp_size];
    const std::uint32_t in_warp = inclusive_scan(value);
    __syncthreads();
    if (lane() == warp_size - 1) {
      by_warp[warp_in_block()] = in_warp;
    }
    __syncthreads();
    const std::uint32_t warps = inclusive_scan(lane() < warps_in_block() ? by_warp[lane()] : 0);
    return {from_lane(warp_in_block(), warps) - by_warp[warp_in_block()] + in_warp - value,
            from_lane(warp_size - 1, warps)};
  }

  __device__ RankLocation location_of(std::int64_t expert) const {
    return relay_map_.location(static_cast<std::uint32_t>(expert) / params_.experts_per_rank);
  }

  __device__ bool is_on_node(std::int64_t index) const {
    return index >= 0 && index < params_.routing.num_experts && location_of(index).node == node_;
  }

  __device__ RankSet ranks_on_node(std::uint32_t token) const {
    RankSet ranks = 0;
    for (std::uint32_t slot = token * top_k_; slot < (token + 1) * top_k_; ++slot) {
      const std::int64_t index = params_.routes != nullptr ? params_.routes[slot].expert
                                                           : ep::index_at(params_.routing, slot);
      ranks |= is_on_node(index) ? only_rank(location_of(index).index) : 0;
    }
    return ranks;
  }

  const NodeLayoutParams& params_;
  const RelayMap& relay_map_;
  Rank node_;
  std::uint32_t tokens_;
  std::uint32_t top_k_;
};

__global__ __launch_bounds__(NodeLayoutParams::max_threads) void node_layout(
    const __grid_constant__ NodeLayoutParams params) {
  for (Rank node = blockIdx.x; node < params.relay_map.nodes; node += gridDim.x) {
    NodeLayout(params, node).run();
  }
}

}  // namespace

Kernel<NodeLayoutParams> node_layout_kernel() {
  return {reinterpret_cast<const void*>(node_layout)};
}

}  // namespace stretto::gpu
