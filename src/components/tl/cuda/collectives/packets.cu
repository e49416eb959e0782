// The kernel for short collectives. A rank stores its data to its peers' signal pads, eight bytes
// to a packet, without waiting for them. With two shots it gets only its own slice of a vector, and
// then sends the reduced slice to all in the same way.
//
// A rank ends a call only after receiving every handshake, so it is at most one call ahead of a
// rank that still reads packets, and two sets of them are enough.
#include <utility>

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

// One block's part of a short collective. A thread serves one peer, and one packet of each run.
class Packets {
 public:
  __device__ Packets(const PacketParams& params, Word* terms)
      : params_(params), terms_(terms), ctx_(params.dev_comm, nullptr) {}

  // A block sends all that it can before it waits, so ranks may differ in their grids.
  __device__ void run() {
    for_own_runs([&](std::uint32_t packet) {
      for_own_peers([&](Rank peer) { send(peer, packet); });
      return true;
    });
    if (blockIdx.x == 0) {
      ctx_.exchange_signatures(params_.history_hash);
    }
    const bool ok = transfers_.is_reduction ? reduce_all() : gather(/*shot=*/0);
    if (ok && (!params_.two_shots || gather(/*shot=*/1))) {
      finish();
    }
  }

 private:
  __device__ static std::uint32_t column() { return threadIdx.x % packet_columns; }

  // Stops once `visit` returns false. Every block has a run, even if that is empty.
  template <class Visit>
  __device__ bool for_own_runs(Visit visit) const {
    const auto bytes = static_cast<std::uint32_t>(transfers_.longest_block);
    std::uint32_t first = blockIdx.x * packet_columns;
#pragma unroll 1
    do {
      if (!visit(first + column())) {
        return false;
      }
      first += gridDim.x * packet_columns;
    } while (first * sizeof(Word) < bytes);
    return true;
  }

  template <class Visit>
  __device__ void for_own_peers(Visit visit) const {
    const std::uint32_t rows = blockDim.x / packet_columns;
#pragma unroll 1
    for (Rank peer = threadIdx.x / packet_columns; peer < dev_comm_.ranks; peer += rows) {
      visit(peer);
    }
  }

  // Runs of packets are interleaved by sender, so that their addresses need no division. A second
  // shot has the upper half of the set.
  __device__ PacketSlot& location(Rank from, Rank to, std::uint32_t packet,
                                  std::uint32_t shot = 0) const {
    const std::uint32_t run = packet / packet_columns * dev_comm_.ranks + from;
    return dev_comm_.signal_pad(to).payload[ctx_.packet_set() % 2][shot * (payload_packets / 2) +
                                                                   run * packet_columns + column()];
  }

  __device__ void send(Rank peer, std::uint32_t packet) const {
    const PeerTransfer& transfer = transfers_.peers[peer];
    const std::uint32_t at = packet * sizeof(Word);
    if (at < transfer.sent_bytes) {
      const Word word = read_word(transfer.from + at, transfer.sent_bytes - at);
      ctx_.send(location(dev_comm_.rank, peer, packet), word);
    }
  }

  __device__ Word receive(Rank peer, std::uint32_t packet, std::uint32_t shot = 0) {
    return ctx_.receive</*acquires=*/false>(peer, location(peer, dev_comm_.rank, packet, shot));
  }

  __device__ bool gather(std::uint32_t shot) {
    for_own_runs([&](std::uint32_t packet) {
      for_own_peers([&](Rank peer) {
        const PeerTransfer& transfer = transfers_.peers[peer];
        if (const std::uint32_t at = packet * sizeof(Word); at < transfer.received_bytes) {
          const Word word = receive(peer, packet, shot);
          if (ctx_.healthy()) {
            write_word(transfer.to + at, transfer.received_bytes - at, word);
          }
        }
      });
      return true;
    });
    return ctx_.sync_ok();
  }

  __device__ bool reduce_all() {
    const PeerTransfer& own = transfers_.peers[dev_comm_.rank];
    Word* terms = terms_ + column();
    bool terms_in_use = false;
    return for_own_runs([&](std::uint32_t packet) {
      if (std::exchange(terms_in_use, true)) {
        __syncthreads();
      }
      const std::uint32_t at = packet * sizeof(Word);
      const bool has_word = at < own.received_bytes;
      if (has_word) {
        for_own_peers([&](Rank peer) { terms[peer * packet_columns] = receive(peer, packet); });
      }
      if (!ctx_.sync_ok()) {
        return false;
      }
      if (has_word && threadIdx.x < packet_columns) {
        const Word word =
            reduce_word(transfers_.reduce_spec, {terms, packet_columns, dev_comm_.ranks});
        params_.two_shots ? send_to_all(packet, word)
                          : write_word(own.to + at, own.received_bytes - at, word);
      }
      return true;
    });
  }

  __device__ void send_to_all(std::uint32_t packet, Word word) const {
#pragma unroll 4
    for (Rank peer = 0; peer < dev_comm_.ranks; ++peer) {
      ctx_.send(location(dev_comm_.rank, peer, packet, /*shot=*/1), word);
    }
  }

  // The block has no more waits, so the next kernel cannot take an SM that a peer needs for them.
  __device__ void finish() const {
    ptx::allow_next_kernel();
    if (params_.completion_id == 0) {
      ctx_.end_in_last_block();
      return;
    }
    __syncthreads();
    if (ctx_.is_last_block()) {
      __threadfence_system();
      ctx_.end_with(params_.completion_id);
    }
  }

  const PacketParams& params_;
  const DeviceCommunicator& dev_comm_ = params_.dev_comm;
  const Transfers& transfers_ = params_.transfers;
  Word* terms_;
  KernelContext ctx_;
};

// The parameters up to the last transfer in use. A launch with all of them takes a microsecond
// longer.
template <Rank ranks>
struct alignas(PacketParams) TruncatedParams {
  std::byte bytes[sizeof(PacketParams) - (max_ranks - ranks) * sizeof(PeerTransfer)];
};

template <Rank ranks>
__global__ __launch_bounds__(packet_threads, 1) void packets(
    const __grid_constant__ TruncatedParams<ranks> params) {
  extern __shared__ Word terms[];
  Packets(reinterpret_cast<const PacketParams&>(params), terms).run();
}

}  // namespace

Kernel<PacketParams> packet_kernel(Rank ranks) {
  constexpr Rank few = 8;
  return {ranks <= few ? reinterpret_cast<const void*>(packets<few>)
                       : reinterpret_cast<const void*>(packets<max_ranks>)};
}

}  // namespace stretto::gpu
