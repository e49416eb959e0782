// Dispatch, in rounds (one, unless it may stage):
//   scatter  A warp loads a piece of a token once, casts it if asked, and stores it to each direct
//            row. If the token has staged rows too, one more store goes to this rank's window.
//   fetch    After a barrier, each rank loads the staged tokens that name it, and stores each to
//            all of its rows here.
#include <utility>

#include "components/tl/cuda/kernels/delivery.cuh"

namespace stretto::gpu {
namespace {

__device__ __noinline__ void zero_row(const DispatchPort& port, const ep::RowFormat& format,
                                      std::uint64_t row) {
  std::byte* data = port.rows + row * format.bytes;
  const std::uint32_t vectors = is_aligned(data, vector_bytes) ? format.bytes / vector_bytes : 0;
  for (std::uint32_t at = lane(); at < vectors; at += warp_size) {
    reinterpret_cast<uint4*>(data)[at] = {};
  }
  for (std::uint32_t at = vectors * vector_bytes + lane(); at < format.bytes; at += warp_size) {
    data[at] = {};
  }
  for (std::uint32_t column = lane(); column < format.scale_items; column += warp_size) {
    port.scales[row * port.scale_row_stride + column * port.scale_column_stride] = 0;
  }
  if (lane() == 0) {
    write_source(port, row, -1, -1);
    if (port.weights != nullptr) {
      port.weights[row] = 0;
    }
  }
}

class Dispatch : Exchange<DispatchPort> {
 public:
  __device__ explicit Dispatch(const DispatchParams& params)
      : Exchange(params.exchange, /*sums_rows=*/false), params_(params), format_(params.format) {}

  __device__ void run() {
    move_rows();
    session_.end_writing();
  }

 private:
  __device__ void move_rows() {
    if (!start()) {
      tile_.await_loads();  // Shared memory must outlast them.
      return;
    }
    for (std::uint32_t round = 0; round < rounds_; ++round) {
      for_own_pieces(round, [&](Piece piece) { scatter(round, piece); });
      if (staging_) {
        if (!barrier()) {
          return;
        }
        fetch(round);
      }
    }
    table_.by_rank ? mark_unused_rows() : zero_padding();
    finish();
  }

  __device__ bool casts() const { return params_.cast != STRETTO_EP_CAST_NONE; }

  // A warp's first piece loads while the greetings travel, if it is first with or without rounds.
  // All that may overlap the plan, whose routes are needed only afterwards.
  __device__ bool start() {
    greet(params_.offer);
    const Piece piece = exchange_.cut.piece(warp_in_grid());
    loaded_ahead_ = piece.row < std::min(params_.offer.port.tokens, exchange_.window.tokens);
    if (loaded_ahead_) {
      prefetch_extras(piece.row);
      load(piece.row, piece);
    }
    session_.begin_writing();
    if (!begin(params_.offer)) {
      return false;
    }
    session_.await_earlier_call();
    if (loaded_ahead_) {
      record_ = own_record(piece.row);
    }
    return session_.all_well();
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
    if (!std::exchange(loaded_ahead_, false)) {
      load(token, piece);
      record_ = own_record(token);
    }

    const Slot slot = classify(record_, fabric_.rank);
    const StagedToken copy = staged(fabric_.rank, round, piece.row);
    Landing landing = landing_of(slot, slot.direct);
    const bool stores_or_is_fetched = landing.row != nullptr || (slot.leads && !slot.direct);
    if (first_of(lanes_where(slot.live && !slot.direct)) == lane()) {
      landing = {copy.row(0), copy.items, 1};
    }

    tile_.await_loads();
    const ScaleRun scales = finish_piece(params_, tile_, token, piece);
    tile_.store(landing.at(piece.offset), piece.bytes);
    deliver_scales(landing, scales);
    count_crossings(slot, stores_or_is_fetched, piece.bytes + scales.count * sizeof(ep::ScaleItem));
    if (is_first) {
      deliver_labels(slot, slot.direct, fabric_.rank, token);
      if (staging_ && has_slot()) {
        copy.records[lane()] = slot;
      }
    }
  }

  __device__ void fetch(std::uint32_t round) {
    for_staged_guests(round, [&](const StagedToken& guest, const Slot& slot, bool here, Rank home,
                                 std::uint32_t token) {
      const Landing landing = landing_of(slot, here);
      relay(landing.row, guest.row(0), format_.bytes);
      deliver_scales(landing, {guest.items, 1, 0, format_.scale_items});
      deliver_labels(slot, here, home, token);
    });
  }

  __device__ Landing landing_of(const Slot& slot, bool delivered) const {
    return delivered && slot.owns_row ? landing_in(ports_[slot.rank], slot.row, format_)
                                      : Landing{};
  }

  __device__ void deliver_labels(const Slot& slot, bool delivered, Rank home,
                                 std::uint32_t token) const {
    gpu::deliver_labels(table_, slot, delivered, params_.sources[home], token,
                        [&](Rank rank) -> const DispatchPort& { return ports_[rank]; });
  }

  __device__ void mark_unused_rows() const {
    const DispatchPort& port = params_.offer.port;
    if (port.experts == nullptr) {
      return;
    }
    const Gap unused = table_.gaps[0];
    const std::uint64_t top_k = table_.top_k;
    for (std::uint64_t at = unused.first * top_k + warp_in_grid() * warp_size + lane();
         at < unused.end * top_k; at += warps_in_grid() * warp_size) {
      write_expert(port, at, ep::no_expert);
    }
  }

  __device__ void zero_padding() const {
    const std::uint32_t longest = params_.longest_padding;
    for (auto i = warp_in_grid(); i < table_.experts_per_rank * longest; i += warps_in_grid()) {
      const Gap gap = table_.gaps[i / longest];
      const std::uint32_t row = gap.first + i % longest;
      if (row < gap.end) {
        zero_row(params_.offer.port, format_, row);
      }
    }
  }

  const DispatchParams& params_;
  const ep::RowFormat& format_;
  SlotRecord record_{};  // This lane's, of the token in the tile.
  bool loaded_ahead_ = false;
};

__global__ __launch_bounds__(mover_threads,
                             1) void dispatch(const __grid_constant__ DispatchParams params) {
  Dispatch(params).run();
}

}  // namespace

Kernel<DispatchParams> dispatch_kernel() { return {reinterpret_cast<const void*>(dispatch)}; }

}  // namespace stretto::gpu
