// Two rounds: each rank folds one block from every rank, and hands the result to all. The vector
// goes through both a slice at a time, so that a result is still in cache when it is sent.
#include "algorithms/collectives.h"
#include "algorithms/patterns/circle_steps.h"

namespace stretto {

Steps allreduce_direct_two_shot(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  const Circle all = everyone(channel);
  const std::size_t element_bytes = call.reduction.element_bytes();
  const std::size_t block_bytes =
      Pieces(call.dst.size(), channel.piece_bytes(), element_bytes).bytes();
  const Pieces slices(call.dst.size(), block_bytes * all.size, element_bytes);
  Terms terms(channel, call.reduction, all.size);

  for (std::size_t slice = 0; slice < slices.count(); ++slice) {
    const Partition own(slices.of(call.src.whole(), slice), all.size, element_bytes);
    const Partition results(slices.of(call.dst.whole(), slice), all.size, element_bytes);
    for (const Rank other : all.others()) {
      channel.send(other, own(other));
    }
    terms.collect(all, own(all.place));
    co_await channel.arrivals();
    terms.reduce(results(all.place), /*completes_result=*/true);

    // In place, the results land on the blocks that were just sent.
    if (call.src.data() == call.dst.data()) {
      co_await channel.wait();
    }
    trade_blocks(channel, all, results);
  }
  co_await channel.wait();
}

}  // namespace stretto
