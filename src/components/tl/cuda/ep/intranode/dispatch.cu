// Intranode dispatch, in rounds (only one if no row can go through the window):
//   scatter  A warp loads a piece of a token once, casts it if asked, and stores it to each direct
//            row. If the token has indirect rows too, one more store goes to this rank's window.
//   fetch    After a barrier, each rank loads its tokens from the peers' windows, and stores each
//            to all of its rows here.
#include <utility>

#include "components/tl/cuda/ep/intranode/exchange.cuh"
#include "components/tl/cuda/ep/unused_rows.cuh"

namespace stretto::gpu {
namespace {

// One block's part of an intranode dispatch.
class Dispatch : Exchange<DispatchPeerArgs> {
 public:
  __device__ explicit Dispatch(const DispatchParams& params)
      : Exchange(params.exchange, prepare_handshake(params.exchange.dev_comm, params.handshake,
                                                    params.exchange.prefers_direct)),
        params_(params),
        format_(params.format) {}

  __device__ void run() {
    const bool has_arrived = move_rows();
    ctx_.end_writing();
    // The plan may still be reporting, or halted, and work behind this kernel waits only for it.
    ptx::await_previous_kernel();
    if (has_arrived) {
      // No peer touches these rows, so this overlaps the last barrier. A plan that failed has not
      // said which they are.
      if (has_no_failure(dev_comm_)) {
        fill_unused_rows(params_, tile_);
      }
      save_remote_bytes();
      finish();
    }
    Tile::await_stores();
  }

 private:
  __device__ bool move_rows() {
    if (!start()) {
      tile_.await_loads();  // Shared memory must outlast the loads.
      return false;
    }
    for (std::uint32_t round = 0; round < rounds_; ++round) {
      for_own_pieces(round, [&](Piece piece) { scatter(round, piece); });
      if (uses_window_) {
        if (!barrier()) {
          return false;
        }
        fetch(round);
      }
    }
    arrive();
    return true;
  }

  __device__ bool casts() const { return params_.cast != STRETTO_EP_CAST_NONE; }

  // A warp loads and casts its first piece during the handshake, if that piece comes first with or
  // without rounds. All of that may overlap the plan, whose routes are needed only afterwards.
  __device__ bool start() {
    const Piece piece = exchange_.split.piece(first_piece());
    loaded_ahead_ = piece.row < std::min(params_.handshake.args.tokens, exchange_.window.tokens);
    if (loaded_ahead_) {
      prefetch_extras(piece.row);
      load(piece.row, piece);
    }
    ctx_.begin_writing();
    if (loaded_ahead_) {
      cast_piece(params_, tile_, piece);
    }
    ctx_.receive_handshakes(params_.handshake, peer_args_);
    if (loaded_ahead_ && has_slot()) {
      await_record(piece.row * table_.top_k + lane());
    }
    return begin();
  }

  __device__ float weight_of(std::uint32_t slot) const {
    return exchange_.topk_weights != nullptr ? exchange_.topk_weights[slot] : 1.0F;
  }

  __device__ void await_record(std::uint32_t slot) {
    const float weight = weight_of(slot);
    const Route route = await_route(&table_.routes[slot]);
    record_ = {route.expert, route.row, weight};
  }

  __device__ SlotRecord own_record(std::uint32_t token) const {
    if (!has_slot()) {
      return empty();
    }
    const std::uint32_t slot = token * table_.top_k + lane();
    const Route route = table_.routes[slot];
    return {route.expert, route.row, weight_of(slot)};
  }

  __device__ void load(std::uint32_t token, Piece piece) {
    tile_.fill(params_.x + token * format_.source_bytes + piece.offset, piece.bytes);
  }

  __device__ void prefetch_extras(std::uint32_t token) const {
    if (has_slot() && exchange_.topk_weights != nullptr) {
      ptx::prefetch(&exchange_.topk_weights[token * table_.top_k + lane()]);
    }
    if (!casts() && 2 * lane() < format_.scale_items) {
      ptx::prefetch(&ep::scale_at(params_.scales, token, 2 * lane()));
    }
  }

  __device__ void scatter(std::uint32_t round, Piece piece) {
    const std::uint32_t token = first_token(round) + piece.row;
    const bool is_first = piece.offset == 0;
    const bool is_loaded = std::exchange(loaded_ahead_, false);
    if (!is_loaded) {
      load(token, piece);
      ptx::await_previous_kernel();
      record_ = own_record(token);
      cast_piece(params_, tile_, piece);
    }

    const Slot slot = classify(record_, dev_comm_.rank);
    const BufferedToken copy = window_token(dev_comm_.rank, round, piece.row);
    RowTarget target = target_of(slot, slot.direct);
    const bool stores_or_is_fetched = target.row != nullptr || (slot.leads && !slot.direct);
    if (first_of(lanes_where(slot.live && !slot.direct)) == lane()) {
      target = {copy.row(0), copy.items, 1};
    }

    const ScaleRun scales = finish_piece(params_, tile_, token, piece);
    const auto store_row = [&] {
      tile_.await_loads();
      tile_.store(target.at(piece.offset), piece.bytes);
    };
    // The small stores go out while the row is in flight, into the tile or out of it.
    if (is_loaded) {
      store_row();
    }
    write_scales(target, scales);
    count_remote_bytes(slot, stores_or_is_fetched,
                       piece.bytes + scales.count * sizeof(ep::ScaleItem));
    if (is_first) {
      write_metadata(slot, slot.direct, dev_comm_.rank, token);
      if (uses_window_ && has_slot()) {
        copy.records[lane()] = slot;
      }
    }
    if (!is_loaded) {
      store_row();
    }
  }

  __device__ void fetch(std::uint32_t round) {
    for_window_tokens(round, /*may_split=*/false, [&](const WindowToken& token) {
      const RowTarget target = target_of(token.slot, token.here);
      copy_via_tile(target.row, token.entry.row(0), format_.bytes);
      if (format_.scale_items != 0) {
        link_delay::after_read();
      }
      write_scales(target, {token.entry.items, 1, 0, format_.scale_items});
      write_metadata(token.slot, token.here, token.source_rank, token.token);
    });
  }

  __device__ RowTarget target_of(const Slot& slot, bool delivered) const {
    return delivered && slot.owns_row ? target_in(peer_args_[slot.rank], slot.row, format_)
                                      : RowTarget{};
  }

  __device__ void write_metadata(const Slot& slot, bool delivered, Rank source_rank,
                                 std::uint32_t token) const {
    gpu::write_metadata(table_, slot, delivered, params_.sources[source_rank], token,
                        [&](Rank rank) -> const DispatchPeerArgs& { return peer_args_[rank]; });
  }

  const DispatchParams& params_;
  const ep::RowFormat& format_;
  SlotRecord record_ = empty();  // This lane's slot of the token in the tile.
  bool loaded_ahead_ = false;
};

__global__ __launch_bounds__(copy_threads,
                             1) void dispatch(const __grid_constant__ DispatchParams params) {
  Dispatch(params).run();
}

}  // namespace

Kernel<DispatchParams> dispatch_kernel() { return {reinterpret_cast<const void*>(dispatch)}; }

}  // namespace stretto::gpu
