// The rounds of a k-nomial exchange in reverse. Each narrows the run of blocks that a rank reduces,
// until only those of its own seat remain. Blocks may differ in length.
#include "algorithms/collectives.h"
#include "algorithms/patterns/circle_steps.h"
#include "memory/copy.h"

namespace stretto {
namespace {

Bytes run_of(const Buffer& blocks, RankRun ranks) {
  const Bytes last = blocks.block(ranks.first + ranks.count - 1);
  return {blocks.block(ranks.first).data(), last.data() + last.size()};
}

// Scratch for the partial results of some ranks' blocks, laid out as their terms are.
class Partials {
 public:
  Partials(Channel& channel, const Buffer& terms, RankRun ranks)
      : terms_(terms), covered_(run_of(terms, ranks)), memory_(channel.scratch(covered_.size())) {}

  Bytes operator()(RankRun ranks) const {
    const Bytes run = run_of(terms_, ranks);
    return memory_.subspan(run.data() - covered_.data(), run.size());
  }

 private:
  const Buffer& terms_;
  Bytes covered_;
  Bytes memory_;
};

}  // namespace

Steps reduce_scatter_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const KnomialExchange exchange(channel.rank(), channel.size(), tuning.radix);
  if (exchange.is_guest()) {
    co_await reduce_pair(channel, call.reduction, exchange, call.src.whole(), Bytes());
    channel.receive(exchange.partner(), call.dst.whole());
    co_await channel.wait();
    co_return;
  }

  const RankRun all{0, channel.size()};
  const Circle widest = exchange.circle(exchange.rounds() - 1);
  const Partials partials(channel, call.src,
                          exchange.has_guest() ? all : widest.heard_by(widest.place));
  if (exchange.has_guest()) {
    co_await reduce_pair(channel, call.reduction, exchange, call.src.whole(), partials(all));
  }

  bool has_partials = exchange.has_guest();
  for (Rank round = exchange.rounds(); round-- > 0;) {
    const Circle circle = exchange.circle(round);
    const auto block_of = [&](Rank place) {
      const RankRun ranks = circle.heard_by(place);
      return has_partials ? partials(ranks) : run_of(call.src, ranks);
    };
    const bool is_last = round == 0;
    const Bytes out = is_last && !exchange.has_guest() ? call.dst.whole()
                                                       : partials(circle.heard_by(circle.place));
    co_await reduce_blocks(channel, call.reduction, circle, block_of, out, is_last);
    has_partials = true;
  }

  if (exchange.has_guest()) {
    channel.send(exchange.partner(), partials({exchange.partner(), 1}));
    copy(call.dst.whole(), partials({channel.rank(), 1}));
    co_await channel.wait();
  }
}

}  // namespace stretto
