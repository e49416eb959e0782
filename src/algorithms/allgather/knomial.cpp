// In each round of a k-nomial exchange, the members of a group exchange all the blocks they have.
#include "algorithms/collectives.h"
#include "algorithms/patterns/group_steps.h"
#include "memory/copy.h"

namespace stretto {
namespace {

// The blocks of an allgatherv, back to back. They stay in the caller's buffer if they are
// contiguous there, and are otherwise in scratch.
class PackedBlocks {
 public:
  PackedBlocks(Channel& channel, const Buffer& buffer)
      : offsets_(channel.scratch_array<std::size_t>(channel.size() + 1)) {
    bool back_to_back = true;
    offsets_[0] = 0;
    for (Rank rank = 0; rank < channel.size(); ++rank) {
      const Bytes block = buffer.block(rank);
      if (offsets_[rank] == 0) {
        data_ = block.data();
      } else if (!block.empty() && block.data() != data_ + offsets_[rank]) {
        back_to_back = false;
      }
      offsets_[rank + 1] = offsets_[rank] + block.size();
    }
    if (!back_to_back) {
      data_ = channel.scratch(offsets_.back()).data();
    }
  }

  Bytes operator()(RankRange ranks) const {
    return {data_ + offsets_[ranks.first], data_ + offsets_[ranks.first + ranks.count]};
  }

 private:
  std::span<std::size_t> offsets_;
  std::byte* data_ = nullptr;
};

template <class Blocks>
Steps allgather_in_rounds(Channel& channel, ConstBytes own, Blocks blocks, Rank radix) {
  const KnomialExchange exchange(channel.rank(), channel.size(), radix);
  if (exchange.is_extra()) {
    channel.send(exchange.partner(), own);
    co_await channel.wait();
  } else {
    copy(blocks({channel.rank(), 1}), own);
    if (exchange.is_proxy()) {
      channel.receive(exchange.partner(), blocks({exchange.partner(), 1}));
      co_await channel.arrivals();
    }
    for (Rank round = 0; round < exchange.rounds(); ++round) {
      const KnomialGroup group = exchange.group(round);
      exchange_blocks(channel, group,
                      [&](Rank index) { return blocks(group.ranks_covered_by(index)); });
      co_await channel.arrivals();
    }
  }
  share_with_extra(channel, exchange, blocks({0, channel.size()}));
  co_await channel.wait();
}

}  // namespace

Steps allgather_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const RankBlocks blocks(channel, call.dst.whole(), call.src.size());
  return allgather_in_rounds(channel, call.src.whole(), blocks, tuning.radix);
}

Steps allgatherv_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  const PackedBlocks packed(channel, call.dst);
  co_await allgather_in_rounds(channel, call.src.whole(), packed, tuning.radix);
  for (Rank rank = 0; rank < channel.size(); ++rank) {
    copy(call.dst.block(rank), packed({rank, 1}));
  }
}

}  // namespace stretto
