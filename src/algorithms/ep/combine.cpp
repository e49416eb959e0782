#include "algorithms/ep/algorithms.h"
#include "algorithms/ep/arithmetic.h"
#include "algorithms/ep/round_exchange.h"
#include "algorithms/ep/routes.h"
#include "algorithms/patterns/ranks.h"
#include "component/team.h"
#include "ep/changed_slots.h"
#include "memory/copy.h"

namespace stretto::ep {
namespace {

// One run of a combine on host memory. Each rank sends a token's source rank one record: the sum of
// its rows for that token, with any returned weights as metadata.
class Combine {
 public:
  Combine(Channel& channel, const CombineCall& call, const HostRoutes& routes)
      : channel_(channel),
        args_(call.args),
        routes_(routes),
        current_(current_routing(call.handle.plan, args_)),
        top_k_(routes.top_k),
        my_tokens_(call.handle.plan.routing.num_tokens),
        row_bytes_(call.format.bytes),
        rounds_(channel, row_bytes_, args_.return_weights != 0 ? top_k_ * sizeof(float) : 0,
                std::max(routes.token_bound, my_tokens_)),
        unread_(channel.scratch_array<Unread>(channel.size())) {
    routes.require_rows(args_.x, "x");
    if (args_.return_weights != 0) {
      routes.require_rows(args_.row_weights, "row_weights");
    }
    rounds_.reserve(rounds_.max_entries(routes.incoming));
  }

  Steps run() {
    if (args_.weighted != 0) {
      co_await fetch_weights();
    }
    while (rounds_.next()) {
      for (const Rank peer : OtherRanks(channel_.rank(), channel_.size())) {
        rounds_.borrow(peer, rounds_.entries(routes_.outgoing, peer).size(), peer);
        send_sums(peer);
      }
      send_sums(channel_.rank());
      co_await channel_.arrivals();
      sum_own_tokens();
      co_await channel_.wait();
    }
  }

 private:
  // What is left of one rank's records in this round.
  struct Unread {
    Range entries;
    std::size_t number;  // Of the next one among those received.
  };

  // What a slot's row adds to its token.
  struct SlotWeight {
    float weight = 1;
    std::uint32_t is_left_out = 0;
  };

  SlotWeight weight_of(std::size_t entry, std::uint32_t slot) const {
    const std::size_t first = routes_.outgoing.token(entry) * top_k_;
    if (current_.topk_idx != nullptr) {
      slot = current_slot(
          slot, top_k_, [&](std::uint32_t i) { return routes_.outgoing.experts(entry)[i]; },
          [&](std::uint32_t i) { return index_at(current_, first + i); });
    }
    return slot == no_slot ? SlotWeight{0, 1} : SlotWeight{args_.topk_weights[first + slot]};
  }

  // The weights start on the token's source rank, but apply before a rank's sum is rounded.
  Steps fetch_weights() {
    const TokenList& outgoing = routes_.outgoing;
    const auto mine = channel_.scratch_array<SlotWeight>(outgoing.size() * top_k_);
    for (std::size_t entry = 0; entry < outgoing.size(); ++entry) {
      for (std::uint32_t slot = 0; slot < top_k_; ++slot) {
        mine[entry * top_k_ + slot] = weight_of(entry, slot);
      }
    }
    weights_ = channel_.scratch_array<SlotWeight>(routes_.incoming.size() * top_k_);
    const auto part = [this](std::span<SlotWeight> all, const TokenList& list, Rank peer) {
      const Range entries = list.entries(peer);
      return std::as_writable_bytes(all.subspan(entries.first * top_k_, entries.size() * top_k_));
    };
    for (const Rank peer : OtherRanks(channel_.rank(), channel_.size())) {
      channel_.receive(peer, part(weights_, routes_.incoming, peer));
      channel_.send(peer, part(mine, outgoing, peer));
    }
    copy(part(weights_, routes_.incoming, channel_.rank()), part(mine, outgoing, channel_.rank()));
    co_await channel_.wait();
  }

  const std::byte* row_in(const void* matrix, std::size_t row) const {
    return static_cast<const std::byte*>(matrix) + row * row_bytes_;
  }

  void send_sums(Rank source) {
    const Range entries = rounds_.entries(routes_.incoming, source);
    for (std::size_t entry = entries.first; entry < entries.end; ++entry) {
      std::byte* metadata = rounds_.add(source, sum_of(entry));
      if (args_.return_weights != 0) {
        write_weights(entry, metadata);
      }
    }
    rounds_.send(source);
  }

  const std::byte* sum_of(std::size_t entry) const {
    if (routes_.by_rank() && entry < routes_.recv_layout.limit()) {
      return row_in(args_.x, entry);
    }
    const std::span<const std::int64_t> rows = routes_.rows_of(entry);
    RowSum sum;
    for (std::size_t slot = 0; slot < top_k_; ++slot) {
      const SlotWeight share = weights_.empty() ? SlotWeight{} : weights_[entry * top_k_ + slot];
      if (rows[slot] != no_row && share.is_left_out == 0) {
        sum.add(row_in(args_.x, rows[slot]), share.weight);
      }
    }
    sum.write(rounds_.spare_row(), args_.datatype, args_.hidden);
    return rounds_.spare_row();
  }

  void write_weights(std::size_t entry, std::byte* out) const {
    const std::span<const std::int64_t> rows = routes_.rows_of(entry);
    for (std::size_t slot = 0; slot < top_k_; ++slot) {
      const std::size_t at = routes_.by_rank() ? entry * top_k_ + slot : rows[slot];
      const float weight = rows[slot] == no_row ? 0 : args_.row_weights[at];
      std::memcpy(out + slot * sizeof weight, &weight, sizeof weight);
    }
  }

  void sum_own_tokens() {
    for (Rank peer = 0; peer < channel_.size(); ++peer) {
      const bool masked = channel_.team().has_lost(peer);
      unread_[peer] = {masked ? Range{} : rounds_.entries(routes_.outgoing, peer), 0};
    }
    const Range tokens = rounds_.tokens();
    for (std::size_t token = tokens.first; token < std::min(tokens.end, my_tokens_); ++token) {
      sum_token(token);
    }
  }

  void sum_token(std::size_t token) {
    RowSum sum;
    for (const void* bias : args_.bias) {
      if (bias != nullptr) {
        sum.add(row_in(bias, token));
      }
    }
    if (args_.return_weights != 0) {
      std::fill_n(args_.out_weights + token * top_k_, top_k_, 0.0F);
    }
    for (Rank peer = 0; peer < channel_.size(); ++peer) {
      auto& [entries, number] = unread_[peer];
      if (entries.empty() || routes_.outgoing.token(entries.first) != token) {
        continue;
      }
      const TokenRecord record = rounds_.record(peer, number++);
      sum.add(record.row);
      if (args_.return_weights != 0) {
        take_weights(peer, entries.first, record.metadata);
      }
      ++entries.first;
    }
    sum.write(static_cast<std::byte*>(args_.out) + token * row_bytes_, args_.datatype,
              args_.hidden);
  }

  void take_weights(Rank peer, std::size_t entry, const std::byte* weights) const {
    float* out = args_.out_weights + routes_.outgoing.token(entry) * top_k_;
    for (std::size_t slot = 0; slot < top_k_; ++slot) {
      if (routes_.is_on(peer, routes_.outgoing.experts(entry)[slot])) {
        std::memcpy(out + slot, weights + slot * sizeof(float), sizeof(float));
      }
    }
  }

  Channel& channel_;
  const stretto_ep_combine_args_t& args_;
  const HostRoutes& routes_;
  stretto_ep_routing_t current_;
  std::size_t top_k_;
  std::size_t my_tokens_;
  std::size_t row_bytes_;
  RoundExchange rounds_;
  std::span<Unread> unread_;
  std::span<SlotWeight> weights_;  // Of each incoming entry's slots, in a weighted combine.
};

}  // namespace

Steps combine_direct(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  const auto& details = details_of<CombineCall>(call);
  HostRoutes& routes = HostRoutes::of(details.handle);
  const HandleTurn turn(routes);
  co_await turn.comes();
  skip_masked_ranks(channel, details.handle);
  if (routes.enter(Op::combine, details.args.phase)) {
    routes.require_current(channel.team());
    Combine exchange(channel, details, routes);
    co_await exchange.run();
    routes.record_traffic(channel.team(), routes.outgoing, details.format);
  }
}

}  // namespace stretto::ep
