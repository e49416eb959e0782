#include "components/tl/cuda/device/failure.cuh"
#include "components/tl/cuda/device/tile.cuh"
#include "components/tl/cuda/runtime/link_kernel.h"

namespace stretto::gpu {
namespace {

constexpr std::uint32_t sample_bytes = sizeof(LinkSample::data);
constexpr std::uint32_t flag_index = warp_size;

// Never zero, and different for each team, writer and word.
__device__ std::uint64_t word_of(const LinkParams& params, Rank writer, std::uint32_t index) {
  constexpr std::uint64_t odd_factor = 0x9e3779b97f4a7c15;
  return (params.team_key + writer * (flag_index + 1) + index) * odd_factor | 1;
}

__device__ std::byte* data_of(SignalPad* pad, Rank writer) {
  return reinterpret_cast<std::byte*>(pad->link_samples[writer].data);
}

__device__ void write_samples(const LinkParams& params, Tile& tile) {
  reinterpret_cast<std::uint64_t*>(tile.data())[lane()] = word_of(params, params.rank, lane());
  SignalPad* const pad = lane() == 0 ? params.peer_pad : params.own_pad;
  tile.store(lane() < 2 ? data_of(pad, params.rank) : nullptr, sample_bytes);
  Tile::await_stores();
  ptx::fence_global_proxy();
  __syncwarp();
  if (lane() == 0) {
    ptx::store_release(params.peer_pad->link_samples[params.rank].flag,
                       word_of(params, params.rank, flag_index));
  }
}

// The flag was written before this kernel began, and is read once more after the deadline. So
// neither a late peer nor the loss of a time slice can make it look lost.
__device__ bool flag_arrives(const LinkParams& params) {
  constexpr std::uint64_t timeout_ns = 20'000'000;
  const std::uint64_t since = ptx::nanoseconds();
  for (bool is_late = false; !is_late;) {
    is_late = has_passed(since, timeout_ns);
    if (ptx::load_acquire(params.own_pad->link_samples[params.peer].flag) ==
        word_of(params, params.peer, flag_index)) {
      return true;
    }
  }
  return false;
}

__device__ bool holds_peers_sample(const LinkParams& params, SignalPad* pad, Tile& tile) {
  tile.fill(data_of(pad, params.peer), sample_bytes);
  tile.await_loads();
  auto& word = reinterpret_cast<std::uint64_t*>(tile.data())[lane()];
  const bool is_wrong = word != word_of(params, params.peer, lane());
  word = 0;
  ptx::fence_shared_proxy();
  return lanes_where(is_wrong) == 0;
}

__global__ __launch_bounds__(warp_size) void try_link(const __grid_constant__ LinkParams params) {
  __shared__ __align__(128) std::byte buffer[sample_bytes];
  __shared__ std::uint64_t barrier;
  Tile tile(buffer, &barrier, params.use_tma);
  if (params.faults == nullptr) {
    write_samples(params, tile);
    return;
  }
  std::uint8_t faults = lanes_where(!flag_arrives(params)) == 0 ? 0 : lost_flag;
  ptx::fence_global_proxy();
  faults |= holds_peers_sample(params, params.own_pad, tile) ? 0 : wrong_writes;
  faults |= holds_peers_sample(params, params.peer_pad, tile) ? 0 : wrong_reads;
  if (lane() == 0) {
    *params.faults = faults;
  }
}

}  // namespace

Kernel<LinkParams> link_kernel() { return {reinterpret_cast<const void*>(try_link)}; }

}  // namespace stretto::gpu
