// Each round doubles the range of blocks that a rank holds, from its own on. Any team size takes
// log2(size) rounds, rounded up.
#include "algorithms/collectives.h"
#include "algorithms/patterns/blocks.h"
#include "memory/copy.h"

namespace stretto {

Steps allgather_bruck(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  const Rank rank = channel.rank();
  const Rank size = channel.size();
  const RankBlocks blocks(channel, call.dst.whole(), call.src.size());
  copy(call.dst.block(rank), call.src.whole());
  for (Rank held = 1; held < size;) {
    const Rank count = std::min(held, size - held);
    const Rank from = ahead(rank, held, size);
    blocks.send(behind(rank, held, size), {rank, count});
    blocks.receive(from, {from, count});
    co_await channel.arrivals();
    held += count;
  }
  co_await channel.wait();
}

}  // namespace stretto
