// The hierarchical algorithms. Each has a file of its name.
#pragma once

#include "components/tl/hier/hier_task.h"

namespace stretto::hier {

Steps allgather_gab(Tiers& tiers, const Call& call);
Steps allreduce_rab(Tiers& tiers, const Call& call);
Steps allreduce_split_rail(Tiers& tiers, const Call& call);
Steps alltoall_node_split(Tiers& tiers, const Call& call);
Steps barrier_2step(Tiers& tiers, const Call& call);
Steps bcast_2step(Tiers& tiers, const Call& call);
Steps reduce_2step(Tiers& tiers, const Call& call);
Steps reduce_scatter_rrs(Tiers& tiers, const Call& call);

// For device memory alone.
Steps allgather_split_rail(Tiers& tiers, const Call& call);
Steps reduce_split_rail(Tiers& tiers, const Call& call);
Steps reduce_scatter_split_rail(Tiers& tiers, const Call& call);

}  // namespace stretto::hier
