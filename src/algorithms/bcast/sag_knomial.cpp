// Scatter, then allgather. The root's blocks descend the rounds of a k-nomial exchange, and the
// same rounds in reverse give every rank the rest. No rank is sent what it already has.
#include "algorithms/collectives.h"
#include "algorithms/patterns/group_steps.h"

namespace stretto {
namespace {

Steps spread_from_round(Channel& channel, const KnomialExchange& exchange, Rank round, Bytes data) {
  const KnomialGroup group = exchange.group(round);
  const Partition blocks(data, group.size);
  const Bytes block = blocks(group.index);
  const auto has_all = [&](Rank index) { return index == 0 && group.leads_to_root(); };

  if (has_all(group.index)) {
    for (const Rank other : group.others()) {
      channel.send(group[other], blocks(other));
    }
  } else if (group.leads_to_root()) {
    channel.receive(group[0], block);
    co_await channel.arrivals();
  }
  if (round + 1 < exchange.rounds()) {
    co_await spread_from_round(channel, exchange, round + 1, block);
  }
  for (const Rank other : group.others()) {
    if (!has_all(other)) {
      channel.send(group[other], block);
    }
    if (!has_all(group.index)) {
      channel.receive(group[other], blocks(other));
    }
  }
  co_await channel.arrivals();
}

}  // namespace

Steps bcast_sag_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const KnomialExchange exchange(channel.rank(), channel.size(), tuning.radix, call.root);
  if (!exchange.is_extra()) {
    co_await spread_from_round(channel, exchange, 0, call.dst.whole());
  }
  share_with_extra(channel, exchange, call.dst.whole());
  co_await channel.wait();
}

}  // namespace stretto
