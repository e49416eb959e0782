// What dispatch and combine share. A warp handles one token at a time, with a lane for each slot.
//
// A token's row on another rank is direct if it is the token's only row there and that rank's port
// is visible: the token's home then writes or reads it in place. Every other row is staged in the
// home's window, where the expert's rank comes for it or leaves its sum. Either way a token crosses
// to a rank once. Rows on the home itself are direct, unless several must be summed. A call that
// may stage runs in rounds of as many tokens as half a window holds.
#pragma once

#include "components/tl/cuda/kernels/mover.cuh"
#include "components/tl/cuda/kernels/route_table.h"
#include "ep/routing.h"

namespace stretto::gpu {

// One lane's slot of a token.
struct Slot : SlotRecord {
  Rank rank;      // `most_ranks` if it has no expert.
  bool live;      // It has one, on a rank that is not masked.
  bool leads;     // It is the token's first slot on that rank.
  bool owns_row;  // By rank, slots share the row of the one that leads.
  bool direct;
};

// One token's share of a window.
struct StagedToken {
  __device__ std::byte* row(std::uint32_t place) const { return rows + place * row_stride; }

  std::byte* rows;
  std::uint32_t row_stride;
  SlotRecord* records;
  std::uint32_t* items;
};

template <class Port>
class Exchange : protected Mover<Port> {
 protected:
  using Mover<Port>::fabric_;
  using Mover<Port>::ports_;
  using Mover<Port>::session_;

  __device__ Exchange(const ExchangeParams& params, bool sums_rows)
      : Mover<Port>(params.fabric, fresh(*params.table.plan_id)),
        exchange_(params),
        table_(params.table),
        stages_own_rows_(sums_rows && !table_.by_rank) {}

  __device__ void greet(const Offer<Port>& offer) {
    if (exchange_.lacks_buffers && *table_.rows != 0) [[unlikely]] {
      session_.fail(Cause::no_buffer, fabric_.rank);
    }
    session_.greet(offer);
  }

  // Hears the other ranks, and works out the rounds.
  __device__ bool begin(const Offer<Port>& offer) {
    if (!this->hear(offer)) {
      return false;
    }
    staging_ = !table_.by_rank || !session_.all_visible();
    if (staging_) {
      std::uint32_t most_tokens = 1;
#pragma unroll 1
      for (Rank peer = lane(); peer < fabric_.ranks; peer += warp_size) {
        most_tokens = std::max(most_tokens, ports_[peer].tokens);
      }
      rounds_ = pieces_in(__reduce_max_sync(all_lanes, most_tokens), exchange_.window.tokens);
    }
    return true;
  }

  // Ends the call with a barrier, which a SEND leaves open for its RECEIVE.
  __device__ void finish() {
    if (lane() == 0) {
      table_.remote_bytes[warp_in_grid()] = remote_bytes_;
    }
    if (!exchange_.sends_only) {
      this->leave_together();
      return;
    }
    this->arrive();
    if (blockIdx.x == 0 && session_.await_own_blocks()) {
      if (threadIdx.x < fabric_.ranks) {
        table_.open_call->blocks[threadIdx.x] = session_.attendee(threadIdx.x).blocks;
        table_.open_call->barrier = session_.barriers();
      }
      session_.end();
    }
  }

  __device__ std::uint32_t first_token(std::uint32_t round) const {
    return round * exchange_.window.tokens;
  }

  __device__ std::uint32_t tokens_in(std::uint32_t round, Rank home) const {
    const std::uint32_t tokens = ports_[home].tokens;
    return staging_
               ? std::min(tokens - std::min(tokens, first_token(round)), exchange_.window.tokens)
               : tokens;
  }

  template <class Visit>
  __device__ void for_own_pieces(std::uint32_t round, Visit visit) const {
    const std::uint32_t pieces = tokens_in(round, fabric_.rank) * exchange_.cut.pieces_per_row;
    for (std::uint32_t piece = warp_in_grid(); piece < pieces; piece += warps_in_grid()) {
      visit(exchange_.cut.piece(piece));
    }
  }

  __device__ StagedToken staged(Rank home, std::uint32_t round, std::uint64_t index) const {
    const WindowLayout& layout = exchange_.window;
    std::byte* half = fabric_.window(home, round);
    return {half + index * layout.rows_per_token * layout.row_stride, layout.row_stride,
            reinterpret_cast<SlotRecord*>(half + layout.records_offset) + index * table_.top_k,
            reinterpret_cast<std::uint32_t*>(half + layout.items_offset) +
                index * layout.items_per_token};
  }

  __device__ bool has_slot() const { return lane() < table_.top_k; }

  // `slot` counts across this rank's tokens.
  __device__ SlotRecord record_of(std::uint32_t slot) const {
    const Route route = table_.routes[slot];
    return {route.expert, route.row,
            exchange_.topk_weights != nullptr ? exchange_.topk_weights[slot] : 1.0F};
  }

  __device__ SlotRecord own_record(std::uint32_t token) const {
    return has_slot() ? record_of(token * table_.top_k + lane()) : empty();
  }

  __device__ Slot classify(SlotRecord record, Rank home) const {
    const bool routed = record.expert != ep::no_expert;
    const Rank rank =
        routed ? static_cast<std::uint32_t>(record.expert) / table_.experts_per_rank : most_ranks;
    const bool live = routed && !session_.is_masked(rank);
    const LaneMask siblings = lanes_sharing(rank);
    const bool leads = live && first_of(siblings) == lane();
    const bool one_row = table_.by_rank || __popc(siblings) == 1;
    const bool direct = rank == home ? one_row || !stages_own_rows_
                                     : live && one_row && session_.attendee(rank).visible != 0;
    return {record, rank, live, leads, table_.by_rank ? leads : live, direct};
  }

  // Visits each token of the round, from any home, that has staged rows on this rank.
  template <class Visit>
  __device__ void for_staged_guests(std::uint32_t round, Visit visit) const {
    if (table_.by_rank && session_.attendee(fabric_.rank).visible != 0) {
      return;
    }
    std::uint32_t skipped = 0;
    for (Rank turn = 0; turn < fabric_.ranks; ++turn) {
      // Ranks start at different homes, and each home's tokens go on at the next idle warp.
      const Rank home = (fabric_.rank + 1 + turn) % fabric_.ranks;
      const bool all_direct = home == fabric_.rank && !stages_own_rows_;
      const std::uint32_t tokens =
          all_direct || session_.is_masked(home) ? 0 : tokens_in(round, home);
      std::uint32_t index = (warp_in_grid() + warps_in_grid() - skipped) % warps_in_grid();
      for (; index < tokens; index += warps_in_grid()) {
        const StagedToken guest = staged(home, round, index);
        const Slot slot = classify(has_slot() ? guest.records[lane()] : empty(), home);
        const bool here = slot.rank == fabric_.rank && !slot.direct;
        if (lanes_where(here) != 0) {
          visit(guest, slot, here, home, first_token(round) + index);
        }
      }
      skipped = (skipped + tokens) % warps_in_grid();
    }
  }

  // Adds `bytes` for each lane that has them copied to or from its slot's rank, if that is another.
  __device__ void count_crossings(const Slot& slot, bool copies, std::uint64_t bytes) {
    remote_bytes_ += bytes * __popc(lanes_where(copies && slot.rank != fabric_.rank));
  }

  const ExchangeParams& exchange_;
  const RouteTable& table_;
  bool staging_ = false;
  std::uint32_t rounds_ = 1;

 private:
  __device__ static SlotRecord empty() { return {ep::no_expert, 0, 0}; }

  bool stages_own_rows_;
  std::uint64_t remote_bytes_ = 0;
};

}  // namespace stretto::gpu
