// What intranode dispatch and combine share. A warp handles one token at a time, with a lane for
// each top-k slot.
//
// A token's row on another rank is direct if it is the token's only row there and that rank's
// buffers are mapped. The source rank then writes or reads it in place. Every other row is
// indirect: it goes through the source rank's window, from which the expert's rank fetches it, or
// to which it writes its sum. Either way a token moves to a rank once. Rows on the source rank
// itself are direct. In a short call between mapped buffers all
// rows are direct, since barriers cost it more than bytes. A call that may use the window runs in
// rounds of as many tokens as half a window holds.
#pragma once

#include "components/tl/cuda/ep/exchange_kernel.cuh"
#include "ep/routing.h"

namespace stretto::gpu {

// A token in a source rank's window that has indirect rows on this rank.
struct WindowToken {
  BufferedToken entry;
  Slot slot;
  bool here;  // This lane's slot is one of those rows.
  Rank source_rank;
  std::uint32_t token;
  // It is visited 2^`log_parts` times, each time with another `part`.
  std::uint32_t part;
  std::uint32_t log_parts;
};

// The base class of the intranode dispatch and combine kernels.
template <class PeerArgs>
class Exchange : protected ExchangeKernel<PeerArgs> {
 protected:
  using ExchangeKernel<PeerArgs>::dev_comm_;
  using ExchangeKernel<PeerArgs>::peer_args_;
  using ExchangeKernel<PeerArgs>::ctx_;
  using ExchangeKernel<PeerArgs>::exchange_;
  using ExchangeKernel<PeerArgs>::table_;
  using ExchangeKernel<PeerArgs>::has_slot;

  // Sends the handshake.
  __device__ Exchange(const ExchangeParams& params, const OutgoingHandshake<PeerArgs>& outgoing)
      : ExchangeKernel<PeerArgs>(params) {
    this->check_plan();
    ctx_.send_handshake(outgoing);
  }

  // Call it after `KernelContext::receive_handshakes`. It computes the number of rounds.
  __device__ bool begin() {
    if (!ctx_.sync_ok_and_fence()) {
      return false;
    }
    uses_window_ = !ctx_.all_allow_direct();
    if (uses_window_) {
      std::uint32_t max_tokens = 1;
#pragma unroll 1
      for (Rank peer = lane(); peer < dev_comm_.ranks; peer += warp_size) {
        max_tokens = std::max(max_tokens, peer_args_[peer].tokens);
      }
      max_tokens_ = __reduce_max_sync(all_lanes, max_tokens);
      rounds_ = pieces_in(max_tokens_, exchange_.window.tokens);
    }
    return true;
  }

  __device__ void save_remote_bytes() const { remote_bytes_.save(table_); }

  // Ends the call once the block has arrived at the last barrier. Only block 0 keeps its SM for
  // that, and a SEND leaves the wait for the peers to its RECEIVE.
  __device__ void finish() {
    ptx::allow_next_kernel();
    if (blockIdx.x != 0 || !(exchange_.sends_only ? ctx_.await_own_blocks() : ctx_.await_all())) {
      return;
    }
    if (exchange_.sends_only && threadIdx.x < dev_comm_.ranks) {
      table_.pending_call->blocks[threadIdx.x] = ctx_.peer_info(threadIdx.x).blocks;
      table_.pending_call->barrier = ctx_.barriers();
    }
    if (threadIdx.x == 0) {
      ctx_.end_with(exchange_.completion_id);
    }
  }

  __device__ std::uint32_t first_token(std::uint32_t round) const {
    return round * exchange_.window.tokens;
  }

  __device__ std::uint32_t tokens_in(std::uint32_t round, Rank source_rank) const {
    const std::uint32_t tokens = peer_args_[source_rank].tokens;
    return uses_window_
               ? std::min(tokens - std::min(tokens, first_token(round)), exchange_.window.tokens)
               : tokens;
  }

  // The last warps go first, since the first ones handle the handshakes.
  __device__ static std::uint32_t first_piece() { return warps_in_grid() - 1 - warp_in_grid(); }

  template <class Visit>
  __device__ void for_own_pieces(std::uint32_t round, Visit visit) const {
    const std::uint32_t pieces = tokens_in(round, dev_comm_.rank) * exchange_.split.pieces_per_row;
    for (std::uint32_t piece = first_piece(); piece < pieces; piece += warps_in_grid()) {
      visit(exchange_.split.piece(piece));
    }
  }

  __device__ BufferedToken window_token(Rank source_rank, std::uint32_t round,
                                        std::uint64_t index) const {
    const WindowLayout& layout = exchange_.window;
    std::byte* half = dev_comm_.window(source_rank, round);
    return {half + index * layout.rows_per_token * layout.row_stride, layout.row_stride,
            reinterpret_cast<SlotRecord*>(half + layout.records_offset) + index * table_.top_k,
            reinterpret_cast<std::uint32_t*>(half + layout.items_offset) +
                index * layout.items_per_token};
  }

  __device__ static SlotRecord empty() { return {ep::no_expert, 0, 0}; }

  __device__ Slot classify(SlotRecord record, Rank source_rank) const {
    const bool routed = record.expert >= 0;
    const Rank rank =
        routed ? static_cast<std::uint32_t>(record.expert) / table_.experts_per_rank : max_ranks;
    const bool live = routed && !ctx_.is_masked(rank);
    const LaneMask siblings = lanes_sharing(rank);
    const bool leads = live && first_of(siblings) == lane();
    const bool direct = live && is_direct(rank, source_rank, __popc(siblings));
    return {record, rank, live, leads, table_.by_rank ? leads : live, direct};
  }

  // Visits each token of the round, from any source rank, that has indirect rows on this rank. The
  // whole block calls it. Only some tokens have any, so each thread first tests one, and the warps
  // then share those evenly. With `may_split`, several warps get a part of each of a few tokens.
  template <class Visit>
  __device__ void for_window_tokens(std::uint32_t round, bool may_split, Visit visit) const {
    if (table_.by_rank && ctx_.peer_info(dev_comm_.rank).visible != 0) {
      return;
    }
    const std::uint32_t most = std::min(max_tokens_ - first_token(round), exchange_.window.tokens);
    const std::uint32_t candidates = dev_comm_.ranks * pieces_in(most, gridDim.x);
#pragma unroll 1
    for (std::uint32_t first = 0; first < candidates; first += copy_threads) {
      const BlockBallot found =
          this->threads_where(has_indirect_rows(round, candidate(first + threadIdx.x)));
      link_delay::after_read();
      const std::uint32_t count = found.count();
      const std::uint32_t log_parts =
          may_split ? (count <= copy_warps) + (count <= 2 * copy_warps) : 0;
#pragma unroll 1
      for (std::uint32_t i = warp_in_block(); i < count << log_parts; i += copy_warps) {
        const auto [source_rank, index] = candidate(first + found.thread_at(i >> log_parts));
        const BufferedToken entry = window_token(source_rank, round, index);
        const Slot slot = classify(has_slot() ? entry.records[lane()] : empty(), source_rank);
        link_delay::after_read();
        // A source that has masked this rank may have reused its window since the test.
        const bool here = slot.live && slot.rank == dev_comm_.rank && !slot.direct;
        if (lanes_where(here) != 0) {
          visit(WindowToken{entry, slot, here, source_rank, first_token(round) + index,
                            i % (1U << log_parts), log_parts});
        }
      }
    }
  }

  // Counts `bytes` for each lane that copies them to or from another rank.
  __device__ void count_remote_bytes(const Slot& slot, bool copies, std::uint64_t bytes) {
    remote_bytes_.count(copies && slot.rank != dev_comm_.rank, bytes);
  }

  bool uses_window_ = false;
  std::uint32_t rounds_ = 1;

 private:
  // A position in a rank's window. It may lie past that rank's tokens.
  struct Candidate {
    Rank source_rank;
    std::uint32_t index;
  };

  // For a token that has `slots` slots on `rank`.
  __device__ bool is_direct(Rank rank, Rank source_rank, std::uint32_t slots) const {
    return !uses_window_ || rank == source_rank ||
           ((table_.by_rank || slots == 1) && ctx_.peer_info(rank).visible != 0);
  }

  // A block takes the sources in turn. Ranks start at different sources, and each source's tokens
  // at a different block.
  __device__ Candidate candidate(std::uint32_t number) const {
    const Rank turn = number % dev_comm_.ranks;
    const Rank source_rank = dev_comm_.rank + 1 + turn;
    return {source_rank < dev_comm_.ranks ? source_rank : source_rank - dev_comm_.ranks,
            number / dev_comm_.ranks * gridDim.x + (blockIdx.x + turn) % gridDim.x};
  }

  // A single thread calls it.
  __device__ bool has_indirect_rows(std::uint32_t round, Candidate token) const {
    if (ctx_.is_masked(token.source_rank) || token.index >= tokens_in(round, token.source_rank)) {
      return false;
    }
    const SlotRecord* records = window_token(token.source_rank, round, token.index).records;
    const std::uint32_t first_expert = dev_comm_.rank * table_.experts_per_rank;
    std::uint32_t slots = 0;
#pragma unroll 8
    for (std::uint32_t slot = 0; slot < table_.top_k; ++slot) {
      const auto expert = static_cast<std::uint32_t>(records[slot].expert);
      slots += expert - first_expert < table_.experts_per_rank ? 1 : 0;
    }
    return slots != 0 && !is_direct(dev_comm_.rank, token.source_rank, slots);
  }

  std::uint32_t max_tokens_ = 0;  // Of any rank.
  RemoteBytes remote_bytes_;
};

}  // namespace stretto::gpu
