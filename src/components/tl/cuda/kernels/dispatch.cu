// Dispatch, in rounds (one, unless it may stage):
//   scatter  A warp loads a piece of a token once, casts it if asked, and stores it to each direct
//            row. If the token has staged rows too, one more store goes to this rank's window.
//   fetch    After a barrier, each rank loads the staged tokens that name it, and stores each to
//            all of its rows here.
#include <utility>

#include "components/tl/cuda/kernels/cast.cuh"
#include "components/tl/cuda/kernels/dispatch.h"
#include "components/tl/cuda/kernels/exchange.cuh"

namespace stretto::gpu {
namespace {

// Where one lane sends a token's row and scales. Most lanes send them nowhere.
struct Landing {
  __device__ std::byte* at(std::uint32_t offset) const {
    return row != nullptr ? row + offset : nullptr;
  }

  std::byte* row = nullptr;
  ep::ScaleItem* scales = nullptr;
  std::uint64_t scale_stride = 0;
};

// Some of a row's scale items.
struct ScaleRun {
  const ep::ScaleItem* items;
  std::uint64_t stride;
  std::uint32_t first_column;
  std::uint32_t count;
};

__device__ void deliver_scales(const Landing& landing, const ScaleRun& run) {
  const LaneMask owners = lanes_where(landing.row != nullptr);
#pragma unroll 1
  for (std::uint32_t first = 0; first < run.count; first += warp_size) {
    const std::uint32_t index = first + lane();
    const ep::ScaleItem item = index < run.count ? run.items[index * run.stride] : 0;
    for_each_lane(owners, [&](std::uint32_t owner) {
      ep::ScaleItem* scales = from_lane(owner, landing.scales);
      const std::uint64_t stride = from_lane(owner, landing.scale_stride);
      if (index < run.count) {
        scales[(run.first_column + index) * stride] = item;
      }
    });
  }
}

__device__ void write_expert(const DispatchPort& port, std::uint64_t at, std::int32_t expert) {
  if (port.experts_are_int64 != 0) {
    static_cast<std::int64_t*>(port.experts)[at] = expert;
  } else {
    static_cast<std::int32_t*>(port.experts)[at] = expert;
  }
}

__device__ void write_source(const DispatchPort& port, std::uint64_t row, std::int32_t rank,
                             std::int32_t token) {
  if (port.sources != nullptr) {
    port.sources[2 * row] = rank;
    port.sources[2 * row + 1] = token;
  }
}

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

 private:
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
    const bool is_last = piece.offset + piece.bytes == format_.source_bytes;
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
    const ScaleRun scales = casts() ? cast(piece) : carried_scales(token, is_last);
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

  __device__ ScaleRun carried_scales(std::uint32_t token, bool wanted) const {
    return {&ep::scale_at(params_.scales, token, 0), params_.scales.column_stride, 0,
            wanted ? format_.scale_items : 0};
  }

  // Turns the tile and `piece` into their FP8 form.
  __device__ ScaleRun cast(Piece& piece) const {
    piece.offset /= sizeof(std::uint16_t);
    piece.bytes /= sizeof(std::uint16_t);
    auto* items =
        reinterpret_cast<ep::ScaleItem*>(tile_.data() + fabric_.tile_bytes - cast_scale_bytes);
    cast_to_fp8(tile_.data(), piece.bytes, params_.cast, items);
    return {items, 1, ep::cast_scale_items(piece.offset, params_.cast),
            ep::cast_scale_items(piece.bytes, params_.cast)};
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
    if (!delivered || !slot.owns_row) {
      return {};
    }
    const DispatchPort& port = ports_[slot.rank];
    return {port.rows + slot.row * format_.bytes, port.scales + slot.row * port.scale_row_stride,
            port.scale_column_stride};
  }

  // The source, weights and local experts of each delivered row.
  __device__ void deliver_labels(const Slot& slot, bool delivered, Rank home,
                                 std::uint32_t token) const {
    if (delivered && slot.owns_row) {
      const DispatchPort& port = ports_[slot.rank];
      write_source(port, slot.row, home, token);
      if (!table_.by_rank && port.weights != nullptr) {
        port.weights[slot.row] = slot.weight;
      }
    }
    for_each_lane(lanes_where(table_.by_rank && delivered && slot.leads), [&](std::uint32_t owner) {
      const Rank rank = from_lane(owner, slot.rank);
      const std::uint64_t at = std::uint64_t{from_lane(owner, slot.row)} * table_.top_k + lane();
      const DispatchPort& port = ports_[rank];
      const bool there = slot.rank == rank;
      if (has_slot() && port.weights != nullptr) {
        port.weights[at] = there ? slot.weight : 0;
      }
      if (has_slot() && port.experts != nullptr) {
        const std::int32_t local = slot.expert - rank * table_.experts_per_rank;
        write_expert(port, at, there ? local : ep::no_expert);
      }
    });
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
