// Every rank sends its block to every other. Blocks may differ in length, and lie anywhere.
#include "algorithms/collectives.h"
#include "algorithms/patterns/ranks.h"
#include "memory/copy.h"

namespace stretto {
namespace {

Steps send_to_each(Channel& channel, const Call& call, Rank window) {
  const Rank rank = channel.rank();
  const Rank size = channel.size();
  for (Rank distance = 1; distance < size; ++distance) {
    if (distance > window) {
      co_await channel.wait(std::size_t{2} * (window - 1));
    }
    const Rank from = behind(rank, distance, size);
    channel.send(ahead(rank, distance, size), call.src.whole());
    channel.receive(from, call.dst.block(from));
  }
  copy(call.dst.block(rank), call.src.whole());
  co_await channel.wait();
}

}  // namespace

Steps allgather_linear(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  return send_to_each(channel, call, channel.size());
}

Steps allgather_batched(Channel& channel, const Call& call, const Tuning& tuning) {
  return send_to_each(channel, call, tuning.window);
}

}  // namespace stretto
