// A long collective. Ranks greet each other with the places of their blocks, and then each loads
// what it is due, and reduces it if the call says so. A rank whose source the others cannot address
// first copies it to its own window, a slice of every block in each round.
//
// In two shots a rank gets only its own slice of the vector, and leaves the result in its window,
// from where the others load it after a barrier.
#include "components/tl/cuda/kernels/fold.cuh"
#include "components/tl/cuda/kernels/mover.cuh"

namespace stretto::gpu {
namespace {

class Pull : Mover<BlockPort> {
 public:
  __device__ explicit Pull(const PullParams& params) : Mover(params.fabric), params_(params) {}

  __device__ void run() {
    if (blockIdx.x == 0 && warp_in_block() == 0) {
      greet();
    }
    if (!hear(params_.own) || !sizes_agree()) {
      return;
    }
    const bool staging = !session_.all_visible();
    plan_rounds(staging);
    for (round_ = 0; round_ * slice_bytes_ < longest_block_; ++round_) {
      if (staging && !stage()) {
        return;
      }
      if (has_terms()) {
        fold();
      }
      if (params_.two_shots && !barrier()) {
        return;
      }
      if (params_.two_shots || !transfers_.folds) {
        gather();
      }
    }
    finish();
  }

 private:
  static constexpr std::uint32_t pieces_per_stripe = 32;

  __device__ const Leg& leg(Rank peer) const { return transfers_.legs[peer]; }
  __device__ bool has_terms() const { return transfers_.folds || params_.two_shots; }
  __device__ bool is_staged(Rank rank) const { return session_.attendee(rank).visible == 0; }

  // The host may finish a mapping at any time, so one warp decides for all peers.
  __device__ void greet() const {
    const Exposure& exposure = params_.exposure;
    constexpr std::uint32_t turns = most_ranks / warp_size;
    std::uint64_t starts[turns];
    bool mapped = exposure.needed_bytes <= session_.advertised_bytes();
    for (std::uint32_t turn = 0; turn < turns; ++turn) {
      const Rank peer = turn * warp_size + lane();
      starts[turn] = exposure.offset;
      if (exposure.addresses != nullptr && peer < fabric_.ranks) {
        const std::uint64_t known = exposure.known_addresses[peer];
        starts[turn] = known != 0 ? known : fresh(exposure.addresses[peer]);
        mapped = mapped && starts[turn] != 0;
      }
    }
    const bool visible = lanes_where(mapped) == all_lanes;
    for (std::uint32_t turn = 0; turn < turns; ++turn) {
      const Rank peer = turn * warp_size + lane();
      if (peer < fabric_.ranks) {
        session_.greet_one(peer, visible, exposure.addresses != nullptr,
                           BlockPort{starts[turn] + (leg(peer).from - exposure.start),
                                     leg(peer).sent_bytes, transfers_.longest_block});
      }
    }
  }

  // The signature of a v-collective cannot hold its counts.
  __device__ bool sizes_agree() {
    const Rank peer = params_.first_sender + threadIdx.x;
    if (threadIdx.x < params_.senders &&
        ports_[peer].bytes != leg(has_terms() ? fabric_.rank : peer).received_bytes) {
      session_.fail(Cause::mismatch, peer);
    }
    return session_.all_agree();
  }

  // A half of the window holds the result of a first shot, and then the staged slices.
  __device__ void plan_rounds(bool staging) {
#pragma unroll 1
    for (Rank peer = 0; peer < fabric_.ranks; ++peer) {
      longest_block_ = std::max(longest_block_, ports_[peer].longest_block);
    }
    const std::uint32_t staged = !staging ? 0 : params_.one_source ? 1 : fabric_.ranks;
    const std::uint32_t slices = staged + (params_.two_shots ? 1 : 0);
    slice_bytes_ = params_.longest_slice;
    if (slices != 0) {
      const auto lines = static_cast<std::uint32_t>(fabric_.half_window_bytes / line_bytes);
      slice_bytes_ = std::min(slice_bytes_, lines / slices * line_bytes);
    }
  }

  __device__ std::uint64_t round_start() const { return round_ * slice_bytes_; }
  __device__ std::uint32_t in_this_round(std::uint64_t block_bytes) const {
    const std::uint64_t left = block_bytes - std::min(block_bytes, round_start());
    return std::min<std::uint64_t>(left, slice_bytes_);
  }

  __device__ std::byte* first_shot(Rank owner) const { return fabric_.window(owner, round_); }
  __device__ std::byte* staged_slice(Rank from, Rank to) const {
    const std::uint64_t slice = (params_.two_shots ? 1 : 0) + (params_.one_source ? 0 : to);
    return fabric_.window(from, round_) + slice * slice_bytes_;
  }

  // This round's slice of the block that `peer` has for this rank.
  __device__ const std::byte* slice_from(Rank peer) const {
    if (peer == fabric_.rank) {
      return leg(peer).from + round_start();
    }
    if (is_staged(peer)) {
      return staged_slice(peer, fabric_.rank);
    }
    const std::uint64_t place = ports_[peer].place + round_start();
    return session_.attendee(peer).by_address != 0 ? reinterpret_cast<const std::byte*>(place)
                                                   : fabric_.arena(peer) + place;
  }

  __device__ bool stage() {
    if (is_staged(fabric_.rank)) {
      Rank only = fabric_.ranks;
#pragma unroll 1
      for (Rank peer = 0; params_.one_source && peer < fabric_.ranks; ++peer) {
        only = peer != fabric_.rank && leg(peer).sent_bytes != 0 ? peer : only;
      }
      copy_slices([&](Rank peer) {
        const bool wanted = params_.one_source ? peer == only : peer != fabric_.rank;
        return Copy{staged_slice(fabric_.rank, peer), leg(peer).from + round_start(),
                    wanted ? leg(peer).sent_bytes : 0};
      });
    }
    return barrier();
  }

  __device__ void gather() {
    copy_slices([&](Rank peer) {
      const Copy copy{leg(peer).to + round_start(),
                      params_.two_shots ? first_shot(peer) : slice_from(peer),
                      leg(peer).received_bytes};
      const bool is_there = peer == fabric_.rank && (params_.two_shots || copy.to == copy.from);
      return is_there || leg(peer).to == nullptr ? Copy{} : copy;
    });
  }

  struct Copy {
    std::byte* to;
    const std::byte* from;
    std::uint64_t block_bytes;
  };

  // Warps take pieces in turn. Stripes of them go round the peers, from a different one on each
  // rank, so that all links work at once and a source that many load is still in the cache.
  template <class CopyFor>
  __device__ void copy_slices(CopyFor copy_for) {
    const std::uint32_t piece_bytes = 1U << params_.piece_shift;
    const std::uint32_t stripe_bytes = pieces_per_stripe * piece_bytes;
    const std::uint32_t longest = in_this_round(transfers_.longest_block);
    std::uint32_t turn = warp_in_grid();
#pragma unroll 1
    for (std::uint32_t stripe = 0; stripe < longest; stripe += stripe_bytes) {
#pragma unroll 1
      for (Rank step = fabric_.rank; step < fabric_.rank + fabric_.ranks; ++step) {
        const Copy copy = copy_for(step < fabric_.ranks ? step : step - fabric_.ranks);
        const std::uint32_t end =
            std::clamp(in_this_round(copy.block_bytes), stripe, stripe + stripe_bytes);
        const std::uint32_t pieces = (end - stripe + piece_bytes - 1) >> params_.piece_shift;
#pragma unroll 1
        for (; turn < pieces; turn += warps_in_grid()) {
          const std::uint32_t at = stripe + turn * piece_bytes;
          relay(lane() == 0 ? copy.to + at : nullptr, copy.from + at,
                std::min(piece_bytes, end - at));
        }
        turn -= pieces;
      }
    }
  }

  // A warp's tile holds a piece of every term.
  __device__ void fold() {
    const Leg& own = leg(fabric_.rank);
    const std::uint32_t bytes = in_this_round(own.received_bytes);
    const std::uint32_t room = fabric_.tile_bytes / params_.senders;
    const std::uint32_t share = pieces_in(bytes, warps_in_grid() * line_bytes) * line_bytes;
    const std::uint32_t piece_bytes =
        std::min(share, room - room % (room < line_bytes ? vector_bytes : line_bytes));
    std::byte* out = nullptr;
    if (lane() == 0 && own.to != nullptr) {
      out = own.to + round_start();
    } else if (lane() == 1 && params_.two_shots) {
      out = first_shot(fabric_.rank);
    }
#pragma unroll 1
    for (std::uint32_t at = warp_in_grid() * piece_bytes; at < bytes;
         at += warps_in_grid() * piece_bytes) {
      const std::uint32_t part = std::min(piece_bytes, bytes - at);
#pragma unroll 1
      for (Rank term = lane(); term - lane() < params_.senders; term += warp_size) {
        tile_.load(term < params_.senders ? slice_from(params_.first_sender + term) + at : nullptr,
                   part, term * piece_bytes);
      }
      tile_.await_loads();
      if (transfers_.folds) {
        fold_tile(part, piece_bytes);
      }
      tile_.store(out != nullptr ? out + at : nullptr, part);
    }
  }

  __device__ void fold_tile(std::uint32_t bytes, std::uint32_t stride_bytes) const {
    constexpr std::uint32_t word_bytes = sizeof(std::uint64_t);
    auto* words = reinterpret_cast<std::uint64_t*>(tile_.data());
#pragma unroll 1
    for (std::uint32_t i = lane(); i * word_bytes < bytes; i += warp_size) {
      words[i] =
          fold_word(transfers_.folding, {words + i, stride_bytes / word_bytes, params_.senders});
    }
  }

  // A rank waits for the others only if they may still be loading from its source.
  __device__ void finish() {
    if (params_.two_shots || !session_.any_visible()) {
      Tile::await_stores();
      ptx::fence_global_proxy();
      __syncthreads();
      if (session_.is_last_block()) {
        session_.end_unless_failed(params_.ticket);
      }
      return;
    }
    arrive();
    if (blockIdx.x == 0 &&
        (is_staged(fabric_.rank) ? session_.await_own_blocks() : session_.await_all()) &&
        threadIdx.x == 0) {
      session_.end_unless_failed(params_.ticket);
    }
  }

  const PullParams& params_;
  const Transfers& transfers_ = params_.transfers;
  std::uint64_t longest_block_ = 0;
  std::uint32_t slice_bytes_ = 0;
  std::uint64_t round_ = 0;
};

__global__ __launch_bounds__(mover_threads,
                             1) void pull(const __grid_constant__ PullParams params) {
  Pull(params).run();
}

}  // namespace

Kernel<PullParams> pull_kernel() { return {reinterpret_cast<const void*>(pull)}; }

}  // namespace stretto::gpu
