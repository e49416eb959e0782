// Two rounds: each rank reduces one block from every rank, and hands the result to all. The vector
// goes through both a slice at a time, so that a result is still in cache when it is sent.
#include "algorithms/collectives.h"
#include "algorithms/patterns/group_steps.h"

namespace stretto {

Steps allreduce_direct_two_shot(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  const KnomialGroup all = group_of_all(channel);
  const std::size_t element_bytes = call.reduction.element_bytes();
  const std::size_t block_bytes =
      Pieces(call.dst.size(), channel.piece_bytes(), element_bytes).bytes();
  const Pieces slices(call.dst.size(), block_bytes * all.size, element_bytes);
  ReduceOperands operands(channel, call.reduction, all.size);

  for (std::size_t slice = 0; slice < slices.count(); ++slice) {
    const Partition own(slices.of(call.src.whole(), slice), all.size, element_bytes);
    const Partition results(slices.of(call.dst.whole(), slice), all.size, element_bytes);
    for (const Rank other : all.others()) {
      channel.send(other, own(other));
    }
    operands.collect(all, own(all.index));
    co_await channel.arrivals();
    operands.reduce(results(all.index), /*completes_result=*/true);

    // In place, the results land on the blocks that were just sent.
    if (call.src.data() == call.dst.data()) {
      co_await channel.wait();
    }
    exchange_blocks(channel, all, results);
  }
  co_await channel.wait();
}

}  // namespace stretto
