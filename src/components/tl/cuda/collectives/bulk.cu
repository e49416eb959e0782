// The kernel for long collectives. Ranks exchange the addresses of their blocks in the handshake.
// Each then loads its input from its peers, and reduces it if the call is a reduction. A rank whose
// source is not mapped on its peers first copies it to its own window, a slice of every block in
// each round.
//
// With two shots a rank first gets only its own slice of the vector. That slice, like an
// allgather's block, then goes to every rank. If all destinations are mapped it is pushed: loaded
// once and stored to each. Otherwise the peers pull it, which for a slice needs the window and a
// barrier.
#include "components/cuda/reduce.cuh"
#include "components/tl/cuda/collectives/params.h"
#include "components/tl/cuda/device/copy_kernel.cuh"

namespace stretto::gpu {
namespace {

__device__ OutgoingHandshake<BulkPeerArgs> prepare_handshake(const BulkParams& params) {
  const DeviceCommunicator& dev_comm = params.dev_comm;
  OutgoingHandshake<BulkPeerArgs> outgoing{};
  if (!sends_handshakes()) {
    return outgoing;
  }
  const std::uint64_t has_whole_window =
      dev_comm.signal_pad(dev_comm.rank).advertised.has_whole_window;
  AddressEncoder source(dev_comm, params.source.needed_slabs);
  AddressEncoder destination(dev_comm, params.destination.needed_slabs);
  outgoing.for_each_peer(dev_comm, [&](Rank peer, BulkPeerArgs& args) {
    const auto encode = [peer](AddressEncoder& encoder, const PeerMapping& mapping,
                               const std::byte* block) {
      const std::uint64_t address = encoder.encode(mapping.address, peer) + (block - mapping.start);
      return block != nullptr ? reinterpret_cast<std::byte*>(address) : nullptr;
    };
    const PeerTransfer& transfer = params.transfers.peers[peer];
    args = {encode(source, params.source, transfer.from),
            encode(destination, params.destination, transfer.to), transfer.sent_bytes,
            params.transfers.longest_block, params.handshake.args.history_hash};
  });
  outgoing.self = {.visible = source.all_have_mapped(),
                   .allows_direct = destination.all_have_mapped(),
                   .has_whole_window = from_lane(0, has_whole_window) != 0};
  return outgoing;
}

// One block's part of a long collective.
class Bulk : CopyKernel<BulkPeerArgs> {
 public:
  __device__ Bulk(const BulkParams& params, const OutgoingHandshake<BulkPeerArgs>& outgoing)
      : CopyKernel(params.dev_comm), params_(params) {
    ctx_.send_handshake(outgoing);
  }

  __device__ void run() {
    if (dev_comm_.writes_to_peers) {
      ctx_.begin_writing();
    }
    move_blocks();
    ctx_.end_writing();
  }

 private:
  static constexpr std::uint32_t longest_slice = 1 << 30;
  static constexpr std::uint32_t pieces_per_stripe = 32;

  __device__ void move_blocks() {
    if (!receive_handshakes(params_.handshake) || !ranks_agree()) {
      return;
    }
    pushes_ = ctx_.all_allow_direct();
    const bool pushes_own_block = pushes_ && !params_.two_shots;
    const bool uses_window = !pushes_own_block && !ctx_.all_visible();
    plan_rounds(uses_window);
    for (round_ = 0; round_ * slice_bytes_ < longest_block_; ++round_) {
      if (uses_window && !copy_to_window()) {
        return;
      }
      if (has_terms() || pushes_) {
        reduce(pushes_own_block ? dev_comm_.rank : params_.first_sender,
               pushes_own_block ? 1 : params_.senders);
      }
      if (second_shot_uses_window() && !barrier()) {
        return;
      }
      if (second_shot_uses_window() || !(transfers_.is_reduction || pushes_)) {
        gather();
      }
    }
    finish();
  }

  __device__ const PeerTransfer& transfer(Rank peer) const { return transfers_.peers[peer]; }
  __device__ bool has_terms() const { return transfers_.is_reduction || params_.two_shots; }
  __device__ bool second_shot_uses_window() const { return params_.two_shots && !pushes_; }
  __device__ bool source_in_window(Rank rank) const { return ctx_.peer_info(rank).visible == 0; }

  // Compares what the signature does not cover: a v-collective's counts, and the call-history hash.
  __device__ bool ranks_agree() {
    const Rank peer = params_.first_sender + threadIdx.x;
    if (threadIdx.x < params_.senders &&
        peer_args_[peer].sent_bytes !=
            transfer(has_terms() ? dev_comm_.rank : peer).received_bytes) {
      ctx_.fail(Cause::mismatch, peer);
    }
    if (const Rank other = threadIdx.x; other < dev_comm_.ranks) {
      ctx_.compare_history_hashes(other, params_.handshake.args.history_hash,
                                  peer_args_[other].history_hash);
    }
    return ctx_.sync_ok();
  }

  // Half of the window holds the result of the first shot, and then the copies of the source
  // slices.
  __device__ void plan_rounds(bool uses_window) {
#pragma unroll 1
    for (Rank peer = 0; peer < dev_comm_.ranks; ++peer) {
      longest_block_ = std::max(longest_block_, peer_args_[peer].longest_block);
    }
    const std::uint32_t copied = !uses_window ? 0 : params_.one_source ? 1 : dev_comm_.ranks;
    const std::uint32_t slices = copied + (second_shot_uses_window() ? 1 : 0);
    slice_bytes_ = second_shot_uses_window() ? params_.shot_bytes : longest_slice;
    if (slices != 0) {
      if (!ctx_.all_peers([](const PeerInfo& rank) { return rank.has_whole_window != 0; })) {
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
    return dev_comm_.window(owner, 0) + round_ % 2 * half_window_bytes_;
  }
  __device__ std::byte* window_slice(Rank from, Rank to) const {
    const std::uint64_t slice = (second_shot_uses_window() ? 1 : 0) + (params_.one_source ? 0 : to);
    return first_shot(from) + slice * slice_bytes_;
  }

  // This round's slice of the block that `peer` has for this rank.
  __device__ const std::byte* slice_from(Rank peer) const {
    if (peer == dev_comm_.rank) {
      return transfer(peer).from + round_start();
    }
    if (source_in_window(peer)) {
      return window_slice(peer, dev_comm_.rank);
    }
    return peer_args_[peer].source + round_start();
  }

  __device__ bool copy_to_window() {
    if (source_in_window(dev_comm_.rank)) {
      Rank only = dev_comm_.ranks;
#pragma unroll 1
      for (Rank peer = 0; params_.one_source && peer < dev_comm_.ranks; ++peer) {
        only = peer != dev_comm_.rank && transfer(peer).sent_bytes != 0 ? peer : only;
      }
      copy_slices([&](Rank peer) {
        const bool wanted = params_.one_source ? peer == only : peer != dev_comm_.rank;
        return Copy{window_slice(dev_comm_.rank, peer), transfer(peer).from + round_start(),
                    wanted ? transfer(peer).sent_bytes : 0};
      });
    }
    return barrier();
  }

  __device__ void gather() {
    copy_slices([&](Rank peer) {
      const Copy copy{transfer(peer).to + round_start(),
                      params_.two_shots ? first_shot(peer) : slice_from(peer),
                      transfer(peer).received_bytes};
      const bool is_there = peer == dev_comm_.rank && (params_.two_shots || copy.to == copy.from);
      return is_there || transfer(peer).to == nullptr ? Copy{} : copy;
    });
  }

  struct Copy {
    std::byte* to;
    const std::byte* from;
    std::uint64_t block_bytes;
  };

  // Warps take pieces in turn. Stripes of pieces rotate through the peers, starting at a different
  // one on each rank, so that all links work at once and a source that many load is still in the
  // cache.
  template <class CopyFor>
  __device__ void copy_slices(CopyFor copy_for) {
    const std::uint32_t piece_bytes = 1U << params_.piece_shift;
    const std::uint32_t stripe_bytes = pieces_per_stripe * piece_bytes;
    const std::uint32_t longest = in_this_round(transfers_.longest_block);
    std::uint32_t turn = warp_in_grid();
#pragma unroll 1
    for (std::uint32_t stripe = 0; stripe < longest; stripe += stripe_bytes) {
#pragma unroll 1
      for (Rank step = dev_comm_.rank; step < dev_comm_.rank + dev_comm_.ranks; ++step) {
        const Copy copy = copy_for(step < dev_comm_.ranks ? step : step - dev_comm_.ranks);
        const std::uint32_t end =
            std::clamp(in_this_round(copy.block_bytes), stripe, stripe + stripe_bytes);
        const std::uint32_t pieces = (end - stripe + piece_bytes - 1) >> params_.piece_shift;
#pragma unroll 1
        for (; turn < pieces; turn += warps_in_grid()) {
          const std::uint32_t at = stripe + turn * piece_bytes;
          copy_via_tile(lane() == 0 ? copy.to + at : nullptr, copy.from + at,
                        std::min(piece_bytes, end - at));
        }
        turn -= pieces;
      }
    }
  }

  // Where this rank's slice or block goes. Each lane asks about a different receiver.
  __device__ std::byte* output_for(Rank receiver) const {
    std::byte* block = nullptr;
    if (receiver == dev_comm_.rank) {
      block = transfer(receiver).to;
    } else if (pushes_ && receiver < dev_comm_.ranks) {
      block = peer_args_[receiver].target;
    } else if (second_shot_uses_window() && receiver == (dev_comm_.rank ^ 1)) {
      return first_shot(dev_comm_.rank);
    }
    return block != nullptr ? block + round_start() : nullptr;
  }

  // A warp's tile holds a piece of every term. All warps get equally many pieces.
  __device__ void reduce(Rank first_term, Rank terms) {
    const std::uint32_t bytes = in_this_round(transfer(dev_comm_.rank).received_bytes);
    if (bytes == 0) {
      return;
    }
    const std::uint32_t room = dev_comm_.tile_bytes / terms;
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
      link_delay::after_read();
      if (transfers_.is_reduction) {
        reduce_tile(part, piece_bytes);
      }
#pragma unroll 1
      for (Rank receiver = lane(); receiver - lane() < dev_comm_.ranks; receiver += warp_size) {
        std::byte* out = output_for(receiver);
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

  // Ranks end with a barrier only if they may still be using each other's buffers.
  __device__ void finish() {
    const bool all_in_window =
        ctx_.all_peers([](const PeerInfo& rank) { return rank.visible == 0; });
    if (pushes_ || !(params_.two_shots || all_in_window)) {
      arrive();
      ptx::allow_next_kernel();
      if (blockIdx.x == 0 && ctx_.await_all() && threadIdx.x == 0) {
        ctx_.end_unless_failed(params_.completion_id);
      }
      return;
    }
    Tile::await_stores();
    ptx::fence_global_proxy();
    __syncthreads();
    if (ctx_.is_last_block()) {
      __threadfence_system();
      ctx_.end_unless_failed(params_.completion_id);
    }
  }

  const BulkParams& params_;
  const Transfers& transfers_ = params_.transfers;
  std::uint64_t longest_block_ = 0;
  std::uint32_t half_window_bytes_ = dev_comm_.half_window_bytes;
  std::uint32_t slice_bytes_ = 0;
  std::uint64_t round_ = 0;
  bool pushes_ = false;
};

__global__ __launch_bounds__(copy_threads, 1) void bulk(const __grid_constant__ BulkParams params) {
  Bulk(params, prepare_handshake(params)).run();
}

}  // namespace

Kernel<BulkParams> bulk_kernel() { return {reinterpret_cast<const void*>(bulk)}; }

}  // namespace stretto::gpu
