// Each rank of a node takes a share of the vector across the network, on its own rail. That spreads
// the arithmetic over all cores, and the traffic over all adapters.
#include "components/tl/hier/algorithms.h"
#include "components/tl/hier/packing.h"

namespace stretto::hier {

Steps allreduce_split_rail(Tiers& tiers, const Call& call) {
  const Rank shares = tiers.node.size();
  const std::size_t unit = call.reduction.element_bytes();
  const std::span<Bytes> src = tiers.channel.scratch_array<Bytes>(shares);
  const std::span<Bytes> dst = tiers.channel.scratch_array<Bytes>(shares);
  for (Rank share = 0; share < shares; ++share) {
    src[share] = slice(call.src.whole(), share, shares, unit);
    dst[share] = slice(call.dst.whole(), share, shares, unit);
  }
  const Bytes mine = dst[tiers.hierarchy.index];

  co_await tiers.node.reduce_scatter(src, mine);
  co_await tiers.rail.allreduce(mine);
  tiers.finish_average(call, mine);
  co_await tiers.node.allgather(dst);
}

}  // namespace stretto::hier
