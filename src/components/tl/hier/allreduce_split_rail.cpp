// Each rank of a node reduces one share of the vector across the network, on its own rail. That
// spreads the arithmetic over all cores, and the traffic over all NICs.
#include "components/tl/hier/algorithms.h"
#include "components/tl/hier/packing.h"

namespace stretto::hier {

Steps allreduce_split_rail(Levels& levels, const Call& call) {
  const Rank shares = levels.node.size();
  const std::size_t unit = call.reduction.element_bytes();
  const std::span<Bytes> src = levels.channel.scratch_array<Bytes>(shares);
  const std::span<Bytes> dst = levels.channel.scratch_array<Bytes>(shares);
  for (Rank share = 0; share < shares; ++share) {
    src[share] = slice(call.src.whole(), share, shares, unit);
    dst[share] = slice(call.dst.whole(), share, shares, unit);
  }
  const Bytes mine = dst[levels.hierarchy.local_rank];

  co_await levels.node.reduce_scatter(src, mine);
  co_await levels.rail.allreduce(mine);
  levels.finish_average(call, mine);
  co_await levels.node.allgather(dst);
}

}  // namespace stretto::hier
