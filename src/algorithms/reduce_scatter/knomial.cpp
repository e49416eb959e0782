// The rounds of a k-nomial exchange in reverse. Each narrows the run of blocks that a rank reduces,
// until only those of its own seat remain.
#include "algorithms/collectives.h"
#include "algorithms/patterns/circle_steps.h"
#include "memory/copy.h"

namespace stretto {

Steps reduce_scatter_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const Rank rank = channel.rank();
  const KnomialExchange exchange(rank, channel.size(), tuning.radix);
  if (exchange.is_guest()) {
    co_await reduce_pair(channel, call.reduction, exchange, call.src.whole(), Bytes());
    channel.receive(exchange.partner(), call.dst.whole());
    co_await channel.wait();
    co_return;
  }

  const RankRun all{0, channel.size()};
  const Circle widest = exchange.circle(exchange.rounds() - 1);
  const HeldBlocks partial = HeldBlocks::in_scratch(
      channel, exchange.has_guest() ? all : widest.heard_by(widest.place), call.dst.size());
  HeldBlocks terms(channel, call.src.whole(), call.dst.size());
  if (exchange.has_guest()) {
    co_await reduce_pair(channel, call.reduction, exchange, call.src.whole(), partial(all));
    terms = partial;
  }

  for (Rank round = exchange.rounds(); round-- > 0;) {
    const Circle circle = exchange.circle(round);
    const auto block_of = [&](Rank place) { return terms(circle.heard_by(place)); };
    const bool is_last = round == 0;
    const Bytes out = is_last && !exchange.has_guest() ? call.dst.whole()
                                                       : partial(circle.heard_by(circle.place));
    co_await reduce_blocks(channel, call.reduction, circle, block_of, out, is_last);
    terms = partial;
  }

  if (exchange.has_guest()) {
    partial.send(exchange.partner(), {exchange.partner(), 1});
    copy(call.dst.whole(), partial({rank, 1}));
    co_await channel.wait();
  }
}

}  // namespace stretto
