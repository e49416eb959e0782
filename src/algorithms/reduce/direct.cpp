// One round: the root reduces every vector, in rank order.
#include "algorithms/collectives.h"
#include "algorithms/patterns/group_steps.h"

namespace stretto {

Steps reduce_direct(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  return reduce_to(channel, call.reduction, group_of_all(channel), call.root, call.src.whole(),
                   call.dst.whole(), /*completes_result=*/true);
}

}  // namespace stretto
