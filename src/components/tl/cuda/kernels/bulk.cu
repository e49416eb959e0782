// A long collective. Ranks greet each other with the places of their blocks, and then each loads
// what it is due, and reduces it if the call says so. A rank whose source the others cannot address
// first copies it to its own window, a slice of every block in each round.
//
// In two shots a rank gets only its own slice of the vector. That slice, like an allgather's block,
// then goes to every rank. If all destinations can be addressed it is delivered: loaded once and
// stored to each. Otherwise the others load it, which for a slice takes the window and a barrier.
#include "components/tl/cuda/kernels/mover.cuh"
#include "components/tl/cuda/kernels/reduce.cuh"

namespace stretto::gpu {
namespace {

class Bulk : Mover<BlockPort> {
 public:
  __device__ explicit Bulk(const BulkParams& params) : Mover(params.fabric), params_(params) {}

  __device__ void run() {
    if (blockIdx.x == 0 && warp_in_block() == 0) {
      greet();
    }
    if (fabric_.writes_to_peers) {
      session_.begin_writing();
    }
    move_blocks();
    session_.end_writing();
  }

 private:
  static constexpr std::uint32_t longest_slice = 1 << 30;
  static constexpr std::uint32_t pieces_per_stripe = 32;

  __device__ void move_blocks() {
    if (!hear(params_.own) || !ranks_agree()) {
      return;
    }
    delivers_ = session_.all_attendees([](const Attendee& rank) { return rank.accepts != 0; });
    const bool spreads_own_block = delivers_ && !params_.two_shots;
    const bool staging = !spreads_own_block && !session_.all_visible();
    plan_rounds(staging);
    for (round_ = 0; round_ * slice_bytes_ < longest_block_; ++round_) {
      if (staging && !stage()) {
        return;
      }
      if (has_terms() || delivers_) {
        reduce(spreads_own_block ? fabric_.rank : params_.first_sender,
               spreads_own_block ? 1 : params_.senders);
      }
      if (shoots_through_window() && !barrier()) {
        return;
      }
      if (shoots_through_window() || !(transfers_.is_reduction || delivers_)) {
        gather();
      }
    }
    finish();
  }

  __device__ const Leg& leg(Rank peer) const { return transfers_.legs[peer]; }
  __device__ bool has_terms() const { return transfers_.is_reduction || params_.two_shots; }
  __device__ bool shoots_through_window() const { return params_.two_shots && !delivers_; }
  __device__ bool is_staged(Rank rank) const { return session_.attendee(rank).visible == 0; }

  // The host may finish a mapping at any time, so one warp decides for all peers.
  __device__ void greet() const {
    const bool has_whole_window = from_lane(0, session_.inbox().advertised.has_whole_window) != 0;
    const bool visible = is_mapped(params_.source);
    const bool accepts = is_mapped(params_.destination);
#pragma unroll 1
    for (Rank peer = lane(); peer < fabric_.ranks; peer += warp_size) {
      session_.greet_one(
          peer, visible, accepts, has_whole_window,
          BlockPort{visible ? place_of(leg(peer).from, params_.source, peer) : 0,
                    accepts ? place_of(leg(peer).to, params_.destination, peer) : 0,
                    leg(peer).sent_bytes, transfers_.longest_block, params_.own.port.history_hash});
    }
  }

  __device__ static std::uint64_t start_for(const Exposure& exposure, Rank peer) {
    if (exposure.addresses == nullptr) {
      return exposure.offset | in_arena;
    }
    const std::uint64_t known = exposure.known_addresses[peer];
    return known != 0 ? known : fresh(exposure.addresses[peer]);
  }

  __device__ bool is_mapped(const Exposure& exposure) const {
    bool mapped = exposure.needed_slabs <= session_.advertised_slabs();
#pragma unroll 1
    for (Rank peer = lane(); peer < fabric_.ranks; peer += warp_size) {
      mapped = mapped && start_for(exposure, peer) != 0;
    }
    return lanes_where(mapped) == all_lanes;
  }

  __device__ static std::uint64_t place_of(const std::byte* block, const Exposure& exposure,
                                           Rank peer) {
    return block != nullptr ? start_for(exposure, peer) + (block - exposure.start) : 0;
  }

  __device__ std::byte* address_of(Rank owner, std::uint64_t place) const {
    return (place & in_arena) != 0 ? fabric_.arena(owner) + (place - in_arena)
                                   : reinterpret_cast<std::byte*>(place);
  }

  // On what a signature does not cover: a v-collective's counts, and the team's earlier calls.
  __device__ bool ranks_agree() {
    const Rank peer = params_.first_sender + threadIdx.x;
    if (threadIdx.x < params_.senders &&
        ports_[peer].sent_bytes != leg(has_terms() ? fabric_.rank : peer).received_bytes) {
      session_.fail(Cause::mismatch, peer);
    }
    if (const Rank other = threadIdx.x; other < fabric_.ranks) {
      session_.compare_history_hashes(other, params_.own.port.history_hash,
                                      ports_[other].history_hash);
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
    const std::uint32_t slices = staged + (shoots_through_window() ? 1 : 0);
    slice_bytes_ = shoots_through_window() ? params_.shot_bytes : longest_slice;
    if (slices != 0) {
      if (!session_.all_attendees(
              [](const Attendee& rank) { return rank.has_whole_window != 0; })) {
        half_window_bytes_ = params_.small_half_window_bytes;
      }
      slice_bytes_ = std::min(slice_bytes_, half_window_bytes_ / line_bytes / slices * line_bytes);
    }
  }

  __device__ std::uint64_t round_start() const { return round_ * slice_bytes_; }
  __device__ std::uint32_t in_this_round(std::uint64_t block_bytes) const {
    const std::uint64_t left = block_bytes - std::min(block_bytes, round_start());
    return std::min<std::uint64_t>(left, slice_bytes_);
  }

  __device__ std::byte* first_shot(Rank owner) const {
    return fabric_.window(owner, 0) + round_ % 2 * half_window_bytes_;
  }
  __device__ std::byte* staged_slice(Rank from, Rank to) const {
    const std::uint64_t slice = (shoots_through_window() ? 1 : 0) + (params_.one_source ? 0 : to);
    return first_shot(from) + slice * slice_bytes_;
  }

  // This round's slice of the block that `peer` has for this rank.
  __device__ const std::byte* slice_from(Rank peer) const {
    if (peer == fabric_.rank) {
      return leg(peer).from + round_start();
    }
    if (is_staged(peer)) {
      return staged_slice(peer, fabric_.rank);
    }
    return address_of(peer, ports_[peer].source) + round_start();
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

  // Where this rank's slice or block goes. Each lane asks about another taker.
  __device__ std::byte* outlet(Rank taker) const {
    std::byte* block = nullptr;
    if (taker == fabric_.rank) {
      block = leg(taker).to;
    } else if (delivers_ && taker < fabric_.ranks) {
      block = address_of(taker, ports_[taker].target);
    } else if (shoots_through_window() && taker == (fabric_.rank ^ 1)) {
      return first_shot(fabric_.rank);
    }
    return block != nullptr ? block + round_start() : nullptr;
  }

  // A warp's tile holds a piece of every term. All warps get equally many pieces.
  __device__ void reduce(Rank first_term, Rank terms) {
    const std::uint32_t bytes = in_this_round(leg(fabric_.rank).received_bytes);
    if (bytes == 0) {
      return;
    }
    const std::uint32_t room = fabric_.tile_bytes / terms;
    const std::uint32_t granule = room < line_bytes ? vector_bytes : line_bytes;
    const std::uint32_t granules = pieces_in(bytes, warps_in_grid() * granule);
    const std::uint32_t piece_bytes =
        granule * pieces_in(granules, pieces_in(granules, room / granule));
#pragma unroll 1
    for (std::uint32_t at = warp_in_grid() * piece_bytes; at < bytes;
         at += warps_in_grid() * piece_bytes) {
      const std::uint32_t part = std::min(piece_bytes, bytes - at);
#pragma unroll 1
      for (Rank term = lane(); term - lane() < terms; term += warp_size) {
        tile_.load(term < terms ? slice_from(first_term + term) + at : nullptr, part,
                   term * piece_bytes);
      }
      tile_.await_loads();
      if (transfers_.is_reduction) {
        reduce_tile(part, piece_bytes);
      }
#pragma unroll 1
      for (Rank taker = lane(); taker - lane() < fabric_.ranks; taker += warp_size) {
        std::byte* out = outlet(taker);
        tile_.store(out != nullptr ? out + at : nullptr, part);
      }
    }
  }

  __device__ void reduce_tile(std::uint32_t bytes, std::uint32_t stride_bytes) const {
    constexpr std::uint32_t word_bytes = sizeof(std::uint64_t);
    auto* words = reinterpret_cast<std::uint64_t*>(tile_.data());
#pragma unroll 1
    for (std::uint32_t i = lane(); i * word_bytes < bytes; i += warp_size) {
      words[i] = reduce_word(transfers_.reduce_spec,
                             {words + i, stride_bytes / word_bytes, params_.senders});
    }
  }

  // Ranks end together only if they may still be using each other's buffers.
  __device__ void finish() {
    const bool all_staged =
        session_.all_attendees([](const Attendee& rank) { return rank.visible == 0; });
    if (delivers_ || !(params_.two_shots || all_staged)) {
      arrive();
      if (blockIdx.x == 0 && session_.await_all() && threadIdx.x == 0) {
        session_.end_unless_failed(params_.ticket);
      }
      return;
    }
    Tile::await_stores();
    ptx::fence_global_proxy();
    __syncthreads();
    if (session_.is_last_block()) {
      __threadfence_system();
      session_.end_unless_failed(params_.ticket);
    }
  }

  const BulkParams& params_;
  const Transfers& transfers_ = params_.transfers;
  std::uint64_t longest_block_ = 0;
  std::uint32_t half_window_bytes_ = fabric_.half_window_bytes;
  std::uint32_t slice_bytes_ = 0;
  std::uint64_t round_ = 0;
  bool delivers_ = false;
};

__global__ __launch_bounds__(mover_threads,
                             1) void bulk(const __grid_constant__ BulkParams params) {
  Bulk(params).run();
}

}  // namespace

Kernel<BulkParams> bulk_kernel() { return {reinterpret_cast<const void*>(bulk)}; }

}  // namespace stretto::gpu
