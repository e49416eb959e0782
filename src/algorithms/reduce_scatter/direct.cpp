// One round: each rank reduces its block from every rank, in rank order. Blocks may differ in
// length.
#include "algorithms/collectives.h"
#include "algorithms/patterns/group_steps.h"

namespace stretto {

Steps reduce_scatter_direct(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  return reduce_blocks(channel, call.reduction, group_of_all(channel), blocks_of(call.src),
                       call.dst.whole(), /*completes_result=*/true);
}

}  // namespace stretto
