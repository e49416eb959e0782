// What dispatch and combine share between nodes. A round is the same range of tokens on every rank.
// A relay copies what its guests sent into its window, where the ranks of its node can reach it.
//
// A call runs its kernel twice. The first half sends as many rounds as a lane holds, and the second
// does the rest. The one-node kernel runs in between, while the parcels travel.
#pragma once

#include "components/tl/cuda/across/ferry.cuh"
#include "components/tl/cuda/kernels/exchange.cuh"

namespace stretto::gpu {

// How many rounds the second half sends ahead of the one that it takes in. What it needs for that
// queues behind the peer's rows, so a longer lead would wait and leave the network idle.
inline constexpr std::uint32_t lane_lead = lane_depth / 2;

// One lane's slot of one of this rank's tokens.
struct Departure {
  SlotRecord record;
  Rank node;
  bool far;
  bool leads;         // It is the token's first slot on that node.
  StagedToken entry;  // In the parcel for that node.
};

// Ranks reach only each other's windows, and so need nothing of each other's arguments.
class Crossing : protected Mover<NoPort> {
 public:
  // Runs the half that the launch names.
  template <class Call>
  __device__ static void run(Call&& call) {
    if (call.begin() && (call.crossing_.second_half ? call.second_half() : call.first_half())) {
      call.finish();
    }
  }

 protected:
  __device__ Crossing(const ExchangeParams& exchange, const CrossingParams& params)
      : Mover(exchange.fabric),
        exchange_(exchange),
        table_(exchange.table),
        crossing_(params),
        geography_(params.ferry.geography),
        format_(params.format),
        ferry_(params.ferry, exchange.fabric, session_) {
    session_.follow_plan(*table_.plan_id);
  }

  __device__ bool begin() {
    if (exchange_.lacks_buffers && *table_.rows != 0) {
      session_.fail(Cause::no_buffer, fabric_.rank);
    }
    const Offer<NoPort> offer{};
    session_.greet(offer);
    if (!hear(offer)) {
      return false;
    }
    rounds_ = std::max(1U, pieces_in(ledger().most_tokens, crossing_.tokens_per_round));
    if (crossing_.second_half) {
      ferry_.resume_lane();
      return true;
    }
    return ferry_.take_lane();
  }

  __device__ void finish() {
    leave_together();
    if (blockIdx.x != 0 || threadIdx.x != 0) {
      return;
    }
    if (crossing_.second_half) {
      ferry_.leave_lane(rounds_);
    } else {
      ferry_.hold_lane();
    }
  }

  __device__ std::uint32_t rounds_in_first_half() const {
    return rounds_ < lane_depth ? rounds_ : lane_depth;
  }

  __device__ std::uint32_t first_token(std::uint32_t round) const {
    return std::min<std::uint64_t>(std::uint64_t{round} * crossing_.tokens_per_round,
                                   crossing_.tokens);
  }

  __device__ std::uint32_t tokens_in(std::uint32_t round) const {
    return first_token(round + 1) - first_token(round);
  }

  __device__ std::uint32_t tokens_leaving(std::uint32_t exit, std::uint32_t round) const {
    return place_of(exit, first_token(round + 1)) - place_of(exit, first_token(round));
  }

  __device__ bool has_slot() const { return lane() < table_.top_k; }

  // A slot's rank counts across the whole team.
  __device__ Slot locate(SlotRecord record) const {
    const bool live = record.expert != ep::no_expert;
    const Rank rank =
        live ? static_cast<std::uint32_t>(record.expert) / table_.experts_per_rank : most_ranks;
    const bool leads = first_of(lanes_sharing(rank)) == lane() && live;
    return {record, rank, live, leads, table_.by_rank ? leads : live, false};
  }

  __device__ Slot slot_of(const StagedToken& token) const {
    return locate(has_slot() ? token.records[lane()] : SlotRecord{ep::no_expert, 0, 0});
  }

  __device__ Departure departure_of(std::uint32_t round, std::uint32_t token) const {
    Departure departure{.record = {ep::no_expert, 0, 0}, .node = geography_.node};
    if (has_slot()) {
      const std::uint32_t slot = token * table_.top_k + lane();
      const Route route = crossing_.routes[slot];
      const float* weights = exchange_.topk_weights;
      departure.record = {route.expert, route.row, weights != nullptr ? weights[slot] : 1.0F};
      if (route.expert != ep::no_expert) {
        const Rank rank = static_cast<std::uint32_t>(route.expert) / table_.experts_per_rank;
        departure.node = geography_.of[rank].node;
      }
    }
    departure.far = departure.node != geography_.node;
    departure.leads = first_of(lanes_sharing(departure.node)) == lane() && departure.far;
    if (departure.far) {
      const std::uint32_t exit = geography_.exit_to(departure.node);
      departure.entry = entry_in(ferry_.outgoing(exit, round), tokens_leaving(exit, round),
                                 place_of(exit, token) - place_of(exit, first_token(round)));
    }
    return departure;
  }

  __device__ void write_records(const Departure& departure) const {
    for_each_lane(lanes_where(departure.leads), [&](std::uint32_t owner) {
      SlotRecord* records = from_lane(owner, departure.entry.records);
      if (has_slot()) {
        records[lane()] = departure.record;
      }
    });
  }

  __device__ StagedToken entry_in(std::byte* parcel, std::uint32_t tokens, std::uint32_t index,
                                  std::uint32_t rows_each = 1) const {
    return {parcel + format_.rows_offset(tokens) + index * rows_each * format_.row_stride,
            format_.row_stride,
            reinterpret_cast<SlotRecord*>(parcel + sizeof(ParcelHeader)) + index * table_.top_k,
            reinterpret_cast<std::uint32_t*>(parcel + format_.items_offset(tokens)) +
                index * format_.items};
  }

  // `extent` gives the length that matters in a parcel of so many tokens. These two need a barrier
  // after the parcels were written.
  template <class Extent>
  __device__ void send_parcels(std::uint32_t round, Extent extent) {
    if (const std::uint32_t exit = threadIdx.x; blockIdx.x == 0 && exit < geography_.exits()) {
      const std::uint32_t tokens = tokens_leaving(exit, round);
      ferry_.send(exit, round, tokens, extent(tokens));
    }
  }

  template <class Answer>
  __device__ void answer_guests(Answer answer) const {
    if (blockIdx.x == 0 && threadIdx.x < geography_.berths) {
      answer(threadIdx.x);
    }
  }

  template <class Extent>
  __device__ void unload(std::uint32_t round, Extent extent) {
    constexpr std::uint32_t piece_bytes = 4 * kib;
    std::uint32_t skipped = 0;
    for (std::uint32_t berth = 0; berth < geography_.berths; ++berth) {
      const std::byte* parcel = ferry_.incoming(berth, round);
      std::byte* copy = copy_of(fabric_.rank, berth, round);
      const std::uint32_t bytes = extent(header_of(parcel).tokens);
      share_out(pieces_in(bytes, piece_bytes), skipped, [&](std::uint32_t piece) {
        const std::uint32_t at = piece * piece_bytes;
        relay(lane() == 0 ? copy + at : nullptr, parcel + at,
              bytes - at < piece_bytes ? bytes - at : piece_bytes);
      });
    }
  }

  __device__ std::byte* copy_of(Rank relay, std::uint32_t berth, std::uint32_t round) const {
    return fabric_.window(relay, round) + std::uint64_t{berth} * crossing_.berth_bytes;
  }

  // Visits each token of the round that has entered this node and has rows on this rank.
  template <class Visit>
  __device__ void for_visitors(std::uint32_t round, Visit visit) const {
    std::uint32_t skipped = 0;
    for (Rank turn = 1; turn < geography_.ranks; ++turn) {
      const Rank home = (geography_.rank + turn) % geography_.ranks;
      if (!geography_.is_far(home)) {
        continue;
      }
      std::byte* copy = copy_of(geography_.of[home].relay, geography_.of[home].berth, round);
      const std::uint32_t tokens = header_of(copy).tokens;
      share_out(tokens, skipped, [&](std::uint32_t index) {
        const StagedToken visitor = entry_in(copy, tokens, index, crossing_.rows_in_window);
        const Slot slot = slot_of(visitor);
        if (lanes_where(slot.rank == geography_.rank) != 0) {
          visit(visitor, slot, home);
        }
      });
    }
  }

  // Deals `count` jobs to the warps, going on where the last deal ended.
  template <class Job>
  __device__ static void share_out(std::uint32_t count, std::uint32_t& skipped, Job job) {
    for (auto index = (warp_in_grid() + warps_in_grid() - skipped) % warps_in_grid(); index < count;
         index += warps_in_grid()) {
      job(index);
    }
    skipped = (skipped + count) % warps_in_grid();
  }

  // For the first half, before its first barrier.
  __device__ void reset_counters() const {
    if (blockIdx.x == 0 && threadIdx.x == 0) {
      std::uint64_t crossings = 0;
      for (std::uint32_t exit = 0; exit < geography_.exits(); ++exit) {
        crossings += ledger().crossings[exit];
      }
      ledger().remote_bytes = crossings * crossing_.payload_bytes;
      ledger().network_bytes = 0;
    }
  }

  // For single threads.
  __device__ void count_network_rows(std::uint64_t rows) const {
    atomicAdd(reinterpret_cast<unsigned long long*>(&ledger().network_bytes),
              rows * crossing_.payload_bytes);
  }

  const ExchangeParams& exchange_;
  const RouteTable& table_;
  const CrossingParams& crossing_;
  const Geography& geography_;
  const ParcelFormat& format_;
  Ferry ferry_;
  std::uint32_t rounds_ = 1;

 private:
  __device__ FarLedger& ledger() const { return *crossing_.ferry.ledger; }

  __device__ std::uint32_t place_of(std::uint32_t exit, std::uint32_t token) const {
    return crossing_.places[exit * (std::uint64_t{crossing_.tokens} + 1) + token];
  }
};

}  // namespace stretto::gpu
