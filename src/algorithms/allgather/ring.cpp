// Blocks go round the ring. They may differ in length, and lie anywhere.
#include "algorithms/collectives.h"
#include "algorithms/patterns/ring_steps.h"

namespace stretto {

Steps allgather_ring(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  return pass_around_ring(channel, call.src.whole(), blocks_of(call.dst));
}

}  // namespace stretto
