#include "algorithms/ep/algorithms.h"
#include "algorithms/ep/records.h"
#include "algorithms/ep/relays.h"
#include "algorithms/ep/round_exchange.h"
#include "algorithms/ep/routes.h"
#include "algorithms/patterns/ranks.h"
#include "component/team.h"

namespace stretto::ep {
namespace {

// One run of a dispatch on host memory. If it is relayed, a token goes to one relay rank on each
// other node, which forwards it inside that node.
class Dispatch {
 public:
  Dispatch(Channel& channel, const DispatchCall& call, const HostRoutes& routes, bool relayed)
      : channel_(channel),
        call_(call),
        routes_(routes),
        relayed_(relayed),
        relays_(channel.team().nodes()),
        me_(channel.rank()),

        sent_(relayed ? routes.to_relays : routes.outgoing),
        received_(relayed ? routes.as_relay : routes.incoming),
        rounds_(channel, call.format.bytes, metadata_bytes(call), routes.token_bound),
        packer_(channel, call, rounds_.max_round_tokens()),
        unpacker_(call, routes) {
    const std::size_t fan_out = std::min<std::size_t>(relays_.node_of(me_).size(), routes.top_k);
    rounds_.reserve(rounds_.max_entries(sent_) +
                    (relayed ? rounds_.max_entries(received_) * fan_out : 0));
  }

  const TokenList& first_hops() const { return sent_; }

  Steps run() {
    while (rounds_.next()) {
      start_first_hop();
      co_await channel_.arrivals();
      for (const Rank source : OtherRanks(channel_.rank(), channel_.size())) {
        if (is_direct(source) && !channel_.team().has_lost(source)) {
          unpack_from(source);
        }
      }
      if (relayed_) {
        co_await fan_out();
      }
      co_await channel_.wait();
    }
    unpacker_.pad();
  }

 private:
  bool is_direct(Rank source) const { return !relayed_ || relays_.same_node(source, me_); }

  void start_first_hop() {
    const Range tokens = rounds_.tokens();
    const std::size_t my_tokens = call_.handle.plan.routing.num_tokens;
    packer_.prepare({tokens.first, std::min({tokens.end, my_tokens, routes_.token_bound})});
    for (const Rank peer : OtherRanks(channel_.rank(), channel_.size())) {
      rounds_.borrow(peer, rounds_.entries(received_, peer).size(), peer);
      send_to(peer);
    }
    send_to(me_);
    unpack_from(me_);
  }

  void send_to(Rank peer) {
    const Range entries = rounds_.entries(sent_, peer);
    for (std::size_t entry = entries.first; entry < entries.end; ++entry) {
      packer_.add_to(rounds_, peer, sent_.token(entry));
    }
    rounds_.send(peer);
  }

  void unpack_from(Rank source) const {
    const Range entries = rounds_.entries(routes_.incoming, source);
    for (std::size_t i = 0; i < entries.size(); ++i) {
      unpacker_.unpack(source, entries.first + i, rounds_.record(source, i));
    }
  }

  // Relay and neighbour both go through the sources in ascending order, so their messages match.
  Steps fan_out() {
    for (Rank source = 0; source < channel_.size(); ++source) {
      if (!is_direct(source) && relays_.first_hop(source, me_) == me_) {
        relay(source);
      }
    }
    channel_.end_loans();
    const auto comes_second = [this](Rank source) { return relays_.first_hop(source, me_) != me_; };
    for (Rank source = 0; source < channel_.size(); ++source) {
      if (comes_second(source)) {
        rounds_.borrow(relays_.first_hop(source, me_),
                       rounds_.entries(routes_.incoming, source).size(), source);
      }
    }
    co_await channel_.arrivals();
    for (Rank source = 0; source < channel_.size(); ++source) {
      if (comes_second(source)) {
        unpack_from(source);
      }
    }
  }

  void relay(Rank source) {
    const Range entries = rounds_.entries(received_, source);
    std::size_t own_entry = rounds_.entries(routes_.incoming, source).first;
    for (const Rank neighbour : relays_.node_of(me_)) {
      const auto is_there = [&](std::int32_t expert) { return routes_.is_on(neighbour, expert); };
      for (std::size_t i = 0; i < entries.size(); ++i) {
        const std::span<const std::int32_t> experts = received_.experts(entries.first + i);
        if (std::none_of(experts.begin(), experts.end(), is_there)) {
          continue;
        }
        if (neighbour == me_) {
          unpacker_.unpack(source, own_entry++, rounds_.record(source, i));
        } else {
          forward(source, i, neighbour);
        }
      }
      if (neighbour != me_) {
        rounds_.send(neighbour);
      }
    }
  }

  // The row is copied, since the loan of it ends before the send does.
  void forward(Rank source, std::size_t number, Rank neighbour) {
    std::memcpy(rounds_.spare_row(), rounds_.record(source, number).row, call_.format.bytes);
    std::byte* metadata = rounds_.add(neighbour, rounds_.spare_row());
    std::copy_n(rounds_.record(source, number).metadata, metadata_bytes(call_), metadata);
  }

  Channel& channel_;
  const DispatchCall& call_;
  const HostRoutes& routes_;
  bool relayed_;
  Relays relays_;
  Rank me_;

  const TokenList& sent_;
  const TokenList& received_;
  RoundExchange rounds_;
  RecordPacker packer_;
  RecordUnpacker unpacker_;
};

Steps dispatch(Channel& channel, const DispatchCall& call, bool relayed) {
  HostRoutes& routes = HostRoutes::of(call.handle);
  const HandleTurn turn(routes);
  co_await turn.comes();
  skip_masked_ranks(channel, call.handle);
  if (routes.enter(Op::dispatch, call.args.phase)) {
    routes.require_current(channel.team());
    Dispatch exchange(channel, call, routes, relayed && may_relay(call.handle));
    co_await exchange.run();
    routes.record_traffic(channel.team(), exchange.first_hops(), call.format);
  }
}

}  // namespace

Steps dispatch_direct(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  return dispatch(channel, details_of<DispatchCall>(call), false);
}

Steps dispatch_relayed(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  return dispatch(channel, details_of<DispatchCall>(call), true);
}

}  // namespace stretto::ep
