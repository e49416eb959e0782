// Combine between nodes, in rounds:
//   request  A home sends each other node the routes and weights of its tokens there.
//   serve    The relay puts those in its window, and each rank sums its rows of a token there. The
//            relay adds up those sums in rank order, and answers with one row for each token.
//   collect  The home adds the answers, in node order, to what its own node has left in `out`.
// A token's items are the weights that are carried home.
#include "components/tl/cuda/across/crossing.cuh"
#include "components/tl/cuda/kernels/row_sum.cuh"

namespace stretto::gpu {
namespace {

class FarCombine : public Crossing {
 public:
  __device__ explicit FarCombine(const FarParams<CombineParams>& params)
      : Crossing(params.near.exchange, params.crossing), params_(params.near) {}

  __device__ bool first_half() {
    reset_counters();
    bool well = true;
    for (std::uint32_t round = 0; well && round < rounds_in_first_half(); ++round) {
      well = ferry_.await_room(round) && request(round);
    }
    for (std::uint32_t round = 0; well && round < rounds_in_first_half(); ++round) {
      well = serve(round);
    }
    return well;
  }

  __device__ bool second_half() {
    for (std::uint32_t round = 0; round < rounds_; ++round) {
      if (!ferry_.await_answers(round)) {
        return false;
      }
      collect(round);
      if (round + lane_depth < rounds_ &&
          !(session_.local_barrier() && request(round + lane_depth))) {
        return false;
      }
      const std::uint32_t ahead = round + lane_lead;
      if (ahead >= lane_depth && ahead < rounds_ && !serve(ahead)) {
        return false;
      }
    }
    return true;
  }

 private:
  template <class Visit>
  __device__ void for_own_tokens(std::uint32_t round, Visit visit) const {
    for (auto token = first_token(round) + warp_in_grid(); token < first_token(round + 1);
         token += warps_in_grid()) {
      visit(token, departure_of(round, token));
    }
  }

  __device__ bool request(std::uint32_t round) {
    for_own_tokens(round, [&](std::uint32_t /*token*/, const Departure& departure) {
      write_records(departure);
    });
    if (!session_.local_barrier()) {
      return false;
    }
    send_parcels(round, [&](std::uint32_t tokens) { return format_.items_offset(tokens); });
    return true;
  }

  __device__ bool serve(std::uint32_t round) {
    if (!ferry_.await_parcels(round)) {
      return false;
    }
    unload(round, [&](std::uint32_t tokens) { return format_.items_offset(tokens); });
    if (!barrier()) {
      return false;
    }
    for_visitors(round, [&](const StagedToken& visitor, const Slot& slot, Rank /*home*/) {
      sum_for_rank(visitor, slot);
    });
    if (!barrier()) {
      return false;
    }
    sum_for_node(round);
    if (!session_.local_barrier()) {
      return false;
    }
    answer_guests([&](std::uint32_t berth) {
      const std::uint32_t tokens = header_of(copy_of(fabric_.rank, berth, round)).tokens;
      ferry_.answer(berth, round, format_.items_offset(tokens), format_.bytes(tokens));
    });
    return true;
  }

  __device__ bool is_near(const Slot& slot) const {
    return slot.live && !geography_.is_far(slot.rank);
  }

  __device__ void sum_for_rank(const StagedToken& visitor, const Slot& slot) {
    const CombinePort& port = params_.offer.port;
    const std::uint64_t row = slot.row;
    const bool here = slot.rank == geography_.rank;
    const bool adds = here && slot.owns_row;
    const LaneMask adders = lanes_where(adds);
    const Term term{adds ? port.rows + row * params_.row_bytes : nullptr, slot.weight,
                    count_before(adders)};
    const std::uint32_t place = from_lane(first_of(adders), place_among(slot.rank, is_near(slot)));
    add(term, {}, visitor.row(place));
    if (params_.returns_weights && here) {
      visitor.items[lane()] =
          __float_as_uint(port.weights[table_.by_rank ? row * table_.top_k + lane() : row]);
    }
  }

  __device__ void sum_for_node(std::uint32_t round) {
    std::uint32_t skipped = 0;
    for (std::uint32_t berth = 0; berth < geography_.berths; ++berth) {
      std::byte* copy = copy_of(fabric_.rank, berth, round);
      const std::uint32_t tokens = header_of(copy).tokens;
      share_out(tokens, skipped, [&](std::uint32_t index) {
        const StagedToken sums = entry_in(copy, tokens, index, crossing_.rows_in_window);
        const StagedToken answer = entry_in(ferry_.incoming(berth, round), tokens, index);
        const Slot slot = slot_of(sums);
        const std::uint32_t place = place_among(slot.rank, is_near(slot));
        add({is_near(slot) && slot.leads ? sums.row(place) : nullptr, 1, place}, {}, answer.row(0));
        if (params_.returns_weights && is_near(slot)) {
          answer.items[lane()] = sums.items[lane()];
        }
      });
    }
  }

  __device__ void collect(std::uint32_t round) {
    std::uint32_t rows = 0;
    for_own_tokens(round, [&](std::uint32_t token, const Departure& departure) {
      const LaneMask leaders = lanes_where(departure.leads);
      if (leaders == 0) {
        return;
      }
      rows += __popc(leaders);
      std::byte* out = params_.out + std::uint64_t{token} * params_.row_bytes;
      const Term answer{departure.leads ? departure.entry.row(0) : nullptr, 1,
                        1 + place_among(departure.node, departure.far)};
      add(answer, {lane() == 0 ? out : nullptr}, out);
      if (params_.returns_weights && departure.far) {
        params_.out_weights[token * table_.top_k + lane()] =
            __uint_as_float(departure.entry.items[lane()]);
      }
    });
    if (lane() == 0 && rows != 0) {
      count_network_rows(rows);
    }
  }

  __device__ void add(const Term& term, const Term& first, std::byte* to) {
    add_rows(params_, tile_, term, first, /*round_each=*/false, to, 0, params_.row_bytes);
  }

  const CombineParams& params_;
};

__global__ __launch_bounds__(mover_threads, 1) void far_combine(
    const __grid_constant__ FarParams<CombineParams> params) {
  Crossing::run(FarCombine(params));
}

}  // namespace

Kernel<FarParams<CombineParams>> far_combine_kernel() {
  return {reinterpret_cast<const void*>(far_combine)};
}

}  // namespace stretto::gpu
