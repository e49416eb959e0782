// The root sends straight to every rank. Blocks may differ in length, and lie anywhere.
#include "algorithms/collectives.h"
#include "algorithms/patterns/ranks.h"
#include "memory/copy.h"

namespace stretto {

Steps scatter_linear(Channel& channel, const Call& call, const Tuning& tuning) {
  if (channel.rank() != call.root) {
    channel.receive(call.root, call.dst.whole());
  } else {
    for (const Rank other : OtherRanks(call.root, channel.size())) {
      co_await channel.wait(tuning.window - 1);
      channel.send(other, call.src.block(other));
    }
    copy(call.dst.whole(), call.src.block(call.root));
  }
  co_await channel.wait();
}

}  // namespace stretto
