// A block that has to go d ranks ahead makes one hop for each set bit of d, so there are only
// log2(size) messages. Between hops it is kept in `dst`, where the block from d ranks behind
// belongs.
#include "algorithms/collectives.h"
#include "algorithms/patterns/blocks.h"
#include "memory/copy.h"

namespace stretto {

Steps alltoall_bruck(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  const Rank rank = channel.rank();
  const Rank size = channel.size();
  const std::size_t block_bytes = call.dst.block(0).size();
  const Bytes source = call.in_place ? channel.scratch(call.src.size()) : call.src.whole();
  const Bytes outgoing = channel.scratch(size / 2 * block_bytes);
  const Bytes incoming = channel.scratch(size / 2 * block_bytes);
  const auto block_at = [&](Bytes blocks, Rank index) {
    return blocks.subspan(index * block_bytes, block_bytes);
  };
  const auto slot_for = [&](Rank distance) { return call.dst.block(behind(rank, distance, size)); };

  copy(source, call.src.whole());
  copy(slot_for(0), block_at(source, rank));
  for (Rank hop = 1; hop != 0 && hop < size; hop *= 2) {
    Rank count = 0;
    for (Rank distance = hop; distance < size; distance = (distance + 1) | hop) {
      const bool has_left = (distance & (hop - 1)) != 0;
      copy(block_at(outgoing, count++),
           has_left ? slot_for(distance) : block_at(source, ahead(rank, distance, size)));
    }
    channel.send(ahead(rank, hop, size), outgoing.first(count * block_bytes));
    channel.receive(behind(rank, hop, size), incoming.first(count * block_bytes));
    co_await channel.wait();
    count = 0;
    for (Rank distance = hop; distance < size; distance = (distance + 1) | hop) {
      copy(slot_for(distance), block_at(incoming, count++));
    }
  }
}

}  // namespace stretto
