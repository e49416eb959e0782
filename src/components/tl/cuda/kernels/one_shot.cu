// A short collective in one hop. A rank stores its data in its peers' mailboxes, eight bytes to a
// packet, without waiting for them. Packets say which call they are of, so no fence is needed.
//
// A rank ends a call only after hearing every greeting, so it is at most one call ahead of a rank
// that still reads packets, and two sets of them are enough.
#include "components/tl/cuda/kernels/reduce.cuh"
#include "components/tl/cuda/kernels/session.cuh"

namespace stretto::gpu {
namespace {

using Word = std::uint64_t;

__device__ bool is_whole_word(const std::byte* place, std::uint32_t bytes_left) {
  return bytes_left >= sizeof(Word) && is_aligned(place, sizeof(Word));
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

class OneShot {
 public:
  __device__ OneShot(const OneShotParams& params, Word* terms)
      : params_(params), terms_(terms), session_(params.fabric, nullptr) {}

  __device__ void run() {
    const auto bytes = static_cast<std::uint32_t>(transfers_.longest_block);
    const std::uint32_t step = gridDim.x * one_shot_columns;
    std::uint32_t first = blockIdx.x * one_shot_columns;
    // Every block begins with the lowest packets it has left, so ranks may differ in their grids.
    do {
      const std::uint32_t packet = first + column();
      for_own_peers([&](Rank peer) { send(peer, packet); });
      if (first == 0) {
        session_.exchange_signatures(params_.history_hash);
      }
      for_own_peers([&](Rank peer) { receive(peer, packet); });
      if (!session_.all_agree()) {
        return;
      }
      if (transfers_.is_reduction) {
        reduce(packet);
        __syncthreads();
      }
      first += step;
    } while (first * sizeof(Word) < bytes);
    if (session_.is_last_block()) {
      if (params_.ticket != 0) {
        __threadfence_system();
      }
      session_.end_with(params_.ticket);
    }
  }

 private:
  __device__ static std::uint32_t column() { return threadIdx.x % one_shot_columns; }

  template <class Visit>
  __device__ void for_own_peers(Visit visit) const {
    const std::uint32_t rows = blockDim.x / one_shot_columns;
#pragma unroll 1
    for (Rank peer = threadIdx.x / one_shot_columns; peer < fabric_.ranks; peer += rows) {
      visit(peer);
    }
  }

  // Runs of packets take turns by sender, so that their places need no division.
  __device__ Packet& place(Rank from, Rank to, std::uint32_t packet) const {
    const std::uint32_t run = packet / one_shot_columns * fabric_.ranks + from;
    return fabric_.mailbox(to)
        .payload[session_.packet_set() % 2][run * one_shot_columns + column()];
  }

  __device__ void send(Rank peer, std::uint32_t packet) const {
    const Leg& leg = transfers_.legs[peer];
    const std::uint32_t at = packet * sizeof(Word);
    if (at < leg.sent_bytes) {
      const Word word = read_word(leg.from + at, leg.sent_bytes - at);
      session_.send(place(fabric_.rank, peer, packet), word);
    }
  }

  __device__ void receive(Rank peer, std::uint32_t packet) {
    const Leg& leg = transfers_.legs[peer];
    const std::uint32_t at = packet * sizeof(Word);
    if (at >= leg.received_bytes) {
      return;
    }
    const Word word = session_.receive(peer, place(peer, fabric_.rank, packet));
    if (transfers_.is_reduction) {
      terms_[peer * one_shot_columns + column()] = word;
    } else if (session_.healthy()) {
      write_word(leg.to + at, leg.received_bytes - at, word);
    }
  }

  __device__ void reduce(std::uint32_t packet) const {
    const Leg& leg = transfers_.legs[fabric_.rank];
    const std::uint32_t at = packet * sizeof(Word);
    if (threadIdx.x < one_shot_columns && at < leg.received_bytes) {
      const Terms terms{terms_ + column(), one_shot_columns, fabric_.ranks};
      write_word(leg.to + at, leg.received_bytes - at, reduce_word(transfers_.reduce_spec, terms));
    }
  }

  const OneShotParams& params_;
  const Fabric& fabric_ = params_.fabric;
  const Transfers& transfers_ = params_.transfers;
  Word* terms_;
  Session session_;
};

// The parameters up to the last leg in use. A launch of all of them takes a microsecond longer.
template <Rank ranks>
struct alignas(OneShotParams) Leading {
  std::byte bytes[sizeof(OneShotParams) - (most_ranks - ranks) * sizeof(Leg)];
};

template <Rank ranks>
__global__ __launch_bounds__(one_shot_threads,
                             1) void one_shot(const __grid_constant__ Leading<ranks> params) {
  extern __shared__ Word terms[];
  OneShot(reinterpret_cast<const OneShotParams&>(params), terms).run();
}

}  // namespace

Kernel<OneShotParams> one_shot_kernel(Rank ranks) {
  constexpr Rank few = 8;
  return {ranks <= few ? reinterpret_cast<const void*>(one_shot<few>)
                       : reinterpret_cast<const void*>(one_shot<most_ranks>)};
}

}  // namespace stretto::gpu
