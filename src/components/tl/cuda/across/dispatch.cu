// Dispatch between nodes, in rounds:
//   pack    A warp loads a piece of a token once, casts it if asked, and stores it to the parcel of
//           each other node that it goes to.
//   unload  A relay copies its guests' parcels into its window, and answers.
//   fetch   After a barrier, each rank loads the tokens that name it, and stores them to its rows.
// A token's first item is its number at home, and the others are its scales.
#include "components/tl/cuda/across/crossing.cuh"
#include "components/tl/cuda/kernels/delivery.cuh"

namespace stretto::gpu {
namespace {

class FarDispatch : public Crossing {
 public:
  __device__ explicit FarDispatch(const FarParams<DispatchParams>& params)
      : Crossing(params.near.exchange, params.crossing), params_(params.near) {}

  __device__ bool first_half() {
    reset_counters();
    for (std::uint32_t round = 0; round < rounds_in_first_half(); ++round) {
      if (!pack(round) || !session_.local_barrier()) {
        return false;
      }
      send(round);
    }
    return true;
  }

  __device__ bool second_half() {
    for (std::uint32_t round = 0; round < rounds_; ++round) {
      const std::uint32_t ahead = round + lane_lead;
      const bool packs = ahead >= lane_depth && ahead < rounds_;
      if (!ferry_.await_parcels(round)) {
        return false;
      }
      unload(round, [&](std::uint32_t tokens) { return format_.bytes(tokens); });
      if ((packs && !pack(ahead)) || !barrier()) {
        return false;
      }
      answer_guests([&](std::uint32_t berth) { ferry_.answer(berth, round); });
      if (packs) {
        __syncthreads();  // An answer must not queue behind a parcel.
        send(ahead);
      }
      fetch(round);
    }
    return true;
  }

 private:
  __device__ bool pack(std::uint32_t round) {
    if (!ferry_.await_room(round)) {
      return false;
    }
    const std::uint32_t pieces = tokens_in(round) * exchange_.cut.pieces_per_row;
    for (std::uint32_t piece = warp_in_grid(); piece < pieces; piece += warps_in_grid()) {
      pack_piece(round, exchange_.cut.piece(piece));
    }
    return true;
  }

  __device__ void pack_piece(std::uint32_t round, Piece piece) {
    const std::uint32_t token = first_token(round) + piece.row;
    const Departure departure = departure_of(round, token);
    if (lanes_where(departure.leads) == 0) {
      return;
    }
    tile_.fill(params_.x + token * params_.format.source_bytes + piece.offset, piece.bytes);
    if (piece.offset == 0) {
      write_records(departure);
    }
    Landing landing;
    if (departure.leads) {
      landing = {departure.entry.row(0), departure.entry.items + 1, 1};
      departure.entry.items[0] = token;
    }
    tile_.await_loads();
    const ScaleRun scales = finish_piece(params_, tile_, token, piece);
    tile_.store(landing.at(piece.offset), piece.bytes);
    deliver_scales(landing, scales);
  }

  __device__ void send(std::uint32_t round) {
    send_parcels(round, [&](std::uint32_t tokens) {
      count_network_rows(tokens);
      return format_.bytes(tokens);
    });
  }

  __device__ void fetch(std::uint32_t round) {
    const DispatchPort& port = params_.offer.port;
    for_visitors(round, [&](const StagedToken& visitor, const Slot& slot, Rank home) {
      const bool here = slot.rank == geography_.rank;
      const Landing landing =
          here && slot.owns_row ? landing_in(port, slot.row, params_.format) : Landing{};
      relay(landing.row, visitor.row(0), params_.format.bytes);
      deliver_scales(landing, {visitor.items + 1, 1, 0, params_.format.scale_items});
      deliver_labels(table_, slot, here, home, visitor.items[0],
                     [&](Rank /*rank*/) -> const DispatchPort& { return port; });
    });
  }

  const DispatchParams& params_;
};

__global__ __launch_bounds__(mover_threads, 1) void far_dispatch(
    const __grid_constant__ FarParams<DispatchParams> params) {
  Crossing::run(FarDispatch(params));
}

}  // namespace

Kernel<FarParams<DispatchParams>> far_dispatch_kernel() {
  return {reinterpret_cast<const void*>(far_dispatch)};
}

}  // namespace stretto::gpu
