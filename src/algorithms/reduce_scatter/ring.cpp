// Partial results go round the ring. Blocks may differ in length.
#include "algorithms/collectives.h"
#include "algorithms/patterns/ring_steps.h"

namespace stretto {

Steps reduce_scatter_ring(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  return reduce_around_ring(channel, call.reduction, blocks_of(call.src), call.dst.whole());
}

}  // namespace stretto
