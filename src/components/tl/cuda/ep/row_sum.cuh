// How a combine sums whole rows. Each lane may supply one.
#pragma once

#include "components/tl/cuda/device/link_delay.cuh"
#include "components/tl/cuda/ep/combine_params.h"
#include "components/tl/cuda/ep/weighted_sum.cuh"

namespace stretto::gpu {

// One lane's row of a sum, if it has one, and its position in the order of addition.
struct Term {
  const std::byte* row = nullptr;
  float weight = 1;
  std::uint32_t position = 0;
};

// How many distinct numbers below this lane's are held by lanes with `counts` set. All are below
// 64.
__device__ inline std::uint32_t index_among(std::uint32_t number, bool counts) {
  const RankSet own = counts ? RankSet{1} << number : 0;
  return __popcll(union_of(own) & (own - 1));
}

// Sums bytes `first` to `end` of the lanes' rows, as much of each at a time as the tile holds.
template <bool crosses_link = false>
__device__ __forceinline__ void add_rows(const CombineParams& params, Tile& tile, const Term& term,
                                         const Term& bias, std::uint64_t rounds_after,
                                         std::byte* to, std::uint32_t first, std::uint32_t end) {
  const std::uint32_t biases = __popc(lanes_where(bias.row != nullptr));
  const std::uint32_t count = biases + __popc(lanes_where(term.row != nullptr));
  const std::uint32_t room = params.exchange.dev_comm.tile_bytes - count * sizeof(float);
  auto* weights = reinterpret_cast<float*>(tile.data() + room);
  const std::uint32_t share = room / std::max(count, 1U);
  const std::uint32_t stride =
      share - share % (share >= sum_granule_bytes ? sum_granule_bytes : vector_bytes);
  if (term.row != nullptr) {
    weights[term.position] = term.weight;
  }
  if (bias.row != nullptr) {
    weights[bias.position] = bias.weight;
  }
  for (std::uint32_t at = first; at < end; at += stride) {
    const std::uint32_t bytes = std::min(stride, end - at);
    tile.load(term.row != nullptr ? term.row + at : nullptr, bytes, term.position * stride);
    if (biases != 0) {
      tile.load(bias.row != nullptr ? bias.row + at : nullptr, bytes, bias.position * stride);
    }
    tile.await_loads();
    if (crosses_link) {
      link_delay::after_read();
    }
    sum_terms(params.element, {tile.data(), weights, stride, count, rounds_after}, to + at, bytes);
  }
  __syncwarp();
}

}  // namespace stretto::gpu
