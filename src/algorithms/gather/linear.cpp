// Every rank sends straight to the root. Blocks may differ in length, and lie anywhere.
#include "algorithms/collectives.h"
#include "algorithms/patterns/ranks.h"
#include "memory/copy.h"

namespace stretto {

Steps gather_linear(Channel& channel, const Call& call, const Tuning& tuning) {
  if (channel.rank() != call.root) {
    channel.send(call.root, call.src.whole());
  } else {
    for (const Rank other : OtherRanks(call.root, channel.size())) {
      co_await channel.wait(tuning.window - 1);
      channel.receive(other, call.dst.block(other));
    }
    copy(call.dst.block(call.root), call.src.whole());
  }
  co_await channel.wait();
}

}  // namespace stretto
