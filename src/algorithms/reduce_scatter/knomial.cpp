// The rounds of a k-nomial exchange in reverse. Each narrows the range of blocks that a rank
// reduces, until only its own, and those of its extra rank, remain. Blocks may differ in length.
#include "algorithms/collectives.h"
#include "algorithms/patterns/group_steps.h"
#include "memory/copy.h"

namespace stretto {
namespace {

Bytes range_of(const Buffer& blocks, RankRange ranks) {
  const Bytes last = blocks.block(ranks.first + ranks.count - 1);
  return {blocks.block(ranks.first).data(), last.data() + last.size()};
}

// Scratch for the partial results of some ranks' blocks, laid out as their operands are.
class Partials {
 public:
  Partials(Channel& channel, const Buffer& operands, RankRange ranks)
      : operands_(operands),
        covered_(range_of(operands, ranks)),
        memory_(channel.scratch(covered_.size())) {}

  Bytes operator()(RankRange ranks) const {
    const Bytes run = range_of(operands_, ranks);
    return memory_.subspan(run.data() - covered_.data(), run.size());
  }

 private:
  const Buffer& operands_;
  Bytes covered_;
  Bytes memory_;
};

}  // namespace

Steps reduce_scatter_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const KnomialExchange exchange(channel.rank(), channel.size(), tuning.radix);
  if (exchange.is_extra()) {
    co_await reduce_pair(channel, call.reduction, exchange, call.src.whole(), Bytes());
    channel.receive(exchange.partner(), call.dst.whole());
    co_await channel.wait();
    co_return;
  }

  const RankRange all{0, channel.size()};
  const KnomialGroup widest = exchange.group(exchange.rounds() - 1);
  const Partials partials(channel, call.src,
                          exchange.is_proxy() ? all : widest.ranks_covered_by(widest.index));
  if (exchange.is_proxy()) {
    co_await reduce_pair(channel, call.reduction, exchange, call.src.whole(), partials(all));
  }

  bool has_partials = exchange.is_proxy();
  for (Rank round = exchange.rounds(); round-- > 0;) {
    const KnomialGroup group = exchange.group(round);
    const auto block_of = [&](Rank index) {
      const RankRange ranks = group.ranks_covered_by(index);
      return has_partials ? partials(ranks) : range_of(call.src, ranks);
    };
    const bool is_last = round == 0;
    const Bytes out = is_last && !exchange.is_proxy()
                          ? call.dst.whole()
                          : partials(group.ranks_covered_by(group.index));
    co_await reduce_blocks(channel, call.reduction, group, block_of, out, is_last);
    has_partials = true;
  }

  if (exchange.is_proxy()) {
    channel.send(exchange.partner(), partials({exchange.partner(), 1}));
    copy(call.dst.whole(), partials({channel.rank(), 1}));
    co_await channel.wait();
  }
}

}  // namespace stretto
