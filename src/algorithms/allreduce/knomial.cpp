// In each round of a k-nomial exchange, the members of a group all reduce each other's partial
// results. It has the fewest rounds, and sends the whole vector in each.
#include "algorithms/collectives.h"
#include "algorithms/patterns/group_steps.h"
#include "memory/copy.h"

namespace stretto {

Steps allreduce_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const KnomialExchange exchange(channel.rank(), channel.size(), tuning.radix);
  const Pieces pieces(call.dst.size(), channel.piece_bytes(), call.reduction.element_bytes());
  const Bytes spare = channel.scratch(pieces.bytes());
  ReduceOperands operands(channel, call.reduction, std::min(tuning.radix, channel.size()));

  for (std::size_t piece = 0; piece < pieces.count(); ++piece) {
    const Bytes result = pieces.of(call.dst.whole(), piece);
    Bytes partial = pieces.of(call.src.whole(), piece);
    if (exchange.is_extra()) {
      channel.send(exchange.partner(), partial);
      co_await channel.wait();
    } else {
      if (exchange.is_proxy()) {
        operands.collect(exchange.pair(), partial);
        co_await channel.arrivals();
        operands.reduce(result, /*completes_result=*/false);
        partial = result;
      }
      for (Rank round = 0; round < exchange.rounds(); ++round) {
        const KnomialGroup group = exchange.group(round);
        send_to_others(channel, group, partial);
        operands.collect(group, partial);
        co_await channel.arrivals();
        const bool result_in_use = partial.data() == result.data() && channel.sending();
        partial = result_in_use ? spare.first(result.size()) : result;
        operands.reduce(partial, /*completes_result=*/round + 1 == exchange.rounds());
        co_await channel.wait();
      }
      copy(result, partial);
    }
    share_with_extra(channel, exchange, result);
    co_await channel.wait();
  }
}

}  // namespace stretto
