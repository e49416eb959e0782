// The kernel for short collectives, in one hop. A rank stores its data to its peers' signal pads,
// eight bytes to a packet, without waiting for them. Packets carry their call's number, so no fence
// is needed.
//
// A rank ends a call only after receiving every handshake, so it is at most one call ahead of a
// rank that still reads packets, and two sets of them are enough.
#include "components/cuda/reduce.cuh"
#include "components/tl/cuda/collectives/params.h"
#include "components/tl/cuda/device/kernel_context.cuh"

namespace stretto::gpu {
namespace {

using Word = std::uint64_t;

__device__ bool is_whole_word(const std::byte* location, std::uint32_t bytes_left) {
  return bytes_left >= sizeof(Word) && is_aligned(location, sizeof(Word));
}

__device__ Word read_word(const std::byte* from, std::uint32_t bytes_left) {
  if (is_whole_word(from, bytes_left)) [[likely]] {
    return *reinterpret_cast<const Word*>(from);
  }
  Word word = 0;
  for (std::uint32_t i = 0; i < sizeof word; ++i) {
    word |= i < bytes_left ? static_cast<Word>(from[i]) << 8 * i : 0;
  }
  return word;
}

__device__ void write_word(std::byte* to, std::uint32_t bytes_left, Word word) {
  if (is_whole_word(to, bytes_left)) [[likely]] {
    *reinterpret_cast<Word*>(to) = word;
    return;
  }
#pragma unroll 1
  for (std::uint32_t i = 0; i < sizeof word && i < bytes_left; ++i) {
    to[i] = static_cast<std::byte>(word >> 8 * i);
  }
}

// One block's part of a short collective.
class OneShot {
 public:
  __device__ OneShot(const OneShotParams& params, Word* terms)
      : params_(params), terms_(terms), ctx_(params.dev_comm, nullptr) {}

  __device__ void run() {
    const auto bytes = static_cast<std::uint32_t>(transfers_.longest_block);
    const std::uint32_t step = gridDim.x * one_shot_columns;
    std::uint32_t first = blockIdx.x * one_shot_columns;
    // Every block begins with the lowest packets it has left, so ranks may differ in their grids.
    do {
      const std::uint32_t packet = first + column();
      for_own_peers([&](Rank peer) { send(peer, packet); });
      if (first == 0) {
        ctx_.exchange_signatures(params_.history_hash);
      }
      for_own_peers([&](Rank peer) { receive(peer, packet); });
      if (!ctx_.sync_ok()) {
        return;
      }
      if (transfers_.is_reduction) {
        reduce(packet);
        __syncthreads();
      }
      first += step;
    } while (first * sizeof(Word) < bytes);
    if (ctx_.is_last_block()) {
      if (params_.completion_id != 0) {
        __threadfence_system();
      }
      ctx_.end_with(params_.completion_id);
    }
  }

 private:
  __device__ static std::uint32_t column() { return threadIdx.x % one_shot_columns; }

  template <class Visit>
  __device__ void for_own_peers(Visit visit) const {
    const std::uint32_t rows = blockDim.x / one_shot_columns;
#pragma unroll 1
    for (Rank peer = threadIdx.x / one_shot_columns; peer < dev_comm_.ranks; peer += rows) {
      visit(peer);
    }
  }

  // Runs of packets are interleaved by sender, so that their addresses need no division.
  __device__ Packet& location(Rank from, Rank to, std::uint32_t packet) const {
    const std::uint32_t run = packet / one_shot_columns * dev_comm_.ranks + from;
    return dev_comm_.signal_pad(to)
        .payload[ctx_.packet_set() % 2][run * one_shot_columns + column()];
  }

  __device__ void send(Rank peer, std::uint32_t packet) const {
    const PeerTransfer& transfer = transfers_.peers[peer];
    const std::uint32_t at = packet * sizeof(Word);
    if (at < transfer.sent_bytes) {
      const Word word = read_word(transfer.from + at, transfer.sent_bytes - at);
      ctx_.send(location(dev_comm_.rank, peer, packet), word);
    }
  }

  __device__ void receive(Rank peer, std::uint32_t packet) {
    const PeerTransfer& transfer = transfers_.peers[peer];
    const std::uint32_t at = packet * sizeof(Word);
    if (at >= transfer.received_bytes) {
      return;
    }
    const Word word = ctx_.receive(peer, location(peer, dev_comm_.rank, packet));
    if (transfers_.is_reduction) {
      terms_[peer * one_shot_columns + column()] = word;
    } else if (ctx_.healthy()) {
      write_word(transfer.to + at, transfer.received_bytes - at, word);
    }
  }

  __device__ void reduce(std::uint32_t packet) const {
    const PeerTransfer& transfer = transfers_.peers[dev_comm_.rank];
    const std::uint32_t at = packet * sizeof(Word);
    if (threadIdx.x < one_shot_columns && at < transfer.received_bytes) {
      const Terms terms{terms_ + column(), one_shot_columns, dev_comm_.ranks};
      write_word(transfer.to + at, transfer.received_bytes - at,
                 reduce_word(transfers_.reduce_spec, terms));
    }
  }

  const OneShotParams& params_;
  const DeviceCommunicator& dev_comm_ = params_.dev_comm;
  const Transfers& transfers_ = params_.transfers;
  Word* terms_;
  KernelContext ctx_;
};

// The parameters up to the last transfer in use. A launch with all of them takes a microsecond
// longer.
template <Rank ranks>
struct alignas(OneShotParams) TruncatedParams {
  std::byte bytes[sizeof(OneShotParams) - (max_ranks - ranks) * sizeof(PeerTransfer)];
};

template <Rank ranks>
__global__ __launch_bounds__(one_shot_threads, 1) void one_shot(
    const __grid_constant__ TruncatedParams<ranks> params) {
  extern __shared__ Word terms[];
  OneShot(reinterpret_cast<const OneShotParams&>(params), terms).run();
}

}  // namespace

Kernel<OneShotParams> one_shot_kernel(Rank ranks) {
  constexpr Rank few = 8;
  return {ranks <= few ? reinterpret_cast<const void*>(one_shot<few>)
                       : reinterpret_cast<const void*>(one_shot<max_ranks>)};
}

}  // namespace stretto::gpu
