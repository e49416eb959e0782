// A reduce-scatter around the ring, then an allgather. It sends the least, in the most steps.
#include "algorithms/collectives.h"
#include "algorithms/patterns/ring_steps.h"

namespace stretto {

Steps allreduce_ring(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  const Partition operands(call.src.whole(), channel.size(), call.reduction.element_bytes());
  const Partition results(call.dst.whole(), channel.size(), call.reduction.element_bytes());
  const Bytes own_result = results(channel.rank());
  co_await reduce_around_ring(channel, call.reduction, operands, own_result);
  co_await pass_around_ring(channel, own_result, results);
}

}  // namespace stretto
