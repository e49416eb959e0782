// Scatter, then allgather. The root's blocks descend the rounds of a k-nomial exchange, and the
// same rounds in reverse give every rank the rest. No rank is sent what it already has.
#include "algorithms/collectives.h"
#include "algorithms/patterns/circle_steps.h"

namespace stretto {
namespace {

Steps spread_from_round(Channel& channel, const KnomialExchange& exchange, Rank round, Bytes data) {
  const Circle circle = exchange.circle(round);
  const Partition blocks(data, circle.size);
  const Bytes block = blocks(circle.place);
  const auto has_all = [&](Rank place) { return place == 0 && circle.leads_to_origin(); };

  if (has_all(circle.place)) {
    for (const Rank other : circle.others()) {
      channel.send(circle[other], blocks(other));
    }
  } else if (circle.leads_to_origin()) {
    channel.receive(circle[0], block);
    co_await channel.arrivals();
  }
  if (round + 1 < exchange.rounds()) {
    co_await spread_from_round(channel, exchange, round + 1, block);
  }
  for (const Rank other : circle.others()) {
    if (!has_all(other)) {
      channel.send(circle[other], block);
    }
    if (!has_all(circle.place)) {
      channel.receive(circle[other], blocks(other));
    }
  }
  co_await channel.arrivals();
}

}  // namespace

Steps bcast_sag_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const KnomialExchange exchange(channel.rank(), channel.size(), tuning.radix, call.root);
  if (!exchange.is_guest()) {
    co_await spread_from_round(channel, exchange, 0, call.dst.whole());
  }
  share_with_guest(channel, exchange, call.dst.whole());
  co_await channel.wait();
}

}  // namespace stretto
