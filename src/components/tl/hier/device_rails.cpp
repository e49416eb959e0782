// The split_rail algorithms for device memory. The bus to the host costs as much as the network, so
// each byte crosses it once per node, on the rail of the rank that owns its share.
#include "components/tl/hier/algorithms.h"
#include "components/tl/hier/packing.h"

namespace stretto::hier {
namespace {

std::vector<Bytes> blocks_of(const Buffer& buffer, std::span<const Rank> ranks) {
  std::vector<Bytes> blocks;
  for (const Rank rank : ranks) {
    blocks.push_back(buffer.block(rank));
  }
  return blocks;
}

}  // namespace

Steps allgather_split_rail(Levels& levels, const Call& call) {
  const Hierarchy& hierarchy = levels.hierarchy;
  const std::vector<Bytes> of_rail = blocks_of(call.dst, hierarchy.rail.ranks);
  co_await levels.rail.allgather(call.src.whole(), of_rail);
  for (Rank node = 0; node < hierarchy.nodes.count(); ++node) {
    const std::vector<Bytes> of_node = blocks_of(call.dst, hierarchy.nodes.members(node));
    co_await levels.node.allgather(of_rail[node], of_node);
  }
}

// The blocks of a node must lie back to back.
Steps reduce_scatter_split_rail(Levels& levels, const Call& call) {
  const Hierarchy& hierarchy = levels.hierarchy;
  std::vector<Bytes> sums = blocks_of(call.src, hierarchy.rail.ranks);
  std::size_t bytes = 0;
  for (const Bytes sum : sums) {
    bytes += sum.size();
  }
  Bytes scratch = levels.device_scratch(call.src.data(), bytes);
  for (Rank node = 0; node < hierarchy.nodes.count(); ++node) {
    const std::vector<Bytes> of_node = blocks_of(call.src, hierarchy.nodes.members(node));
    sums[node] = take_front(scratch, sums[node].size());
    co_await levels.node.reduce_scatter(of_node, sums[node]);
  }
  co_await levels.rail.reduce_scatter(sums, call.dst.whole());
}

Steps reduce_split_rail(Levels& levels, const Call& call) {
  const Hierarchy& hierarchy = levels.hierarchy;
  const Rank root_node = hierarchy.nodes.group_of(call.root);
  const Rank shares = levels.node.size();
  std::vector<Bytes> src;
  std::vector<Bytes> dst;
  for (Rank share = 0; share < shares; ++share) {
    src.push_back(slice(call.src.whole(), share, shares, call.reduction.element_bytes()));
    dst.push_back(slice(call.dst.whole(), share, shares, call.reduction.element_bytes()));
  }
  const Bytes sum = levels.device_scratch(call.src.data(), src[hierarchy.local_rank].size());

  co_await levels.node.reduce_scatter(src, sum);
  co_await levels.rail.reduce(sum, sum, root_node);
  if (hierarchy.node == root_node) {
    co_await levels.node.gather(sum, dst, hierarchy.nodes.index_in_group(call.root));
  }
}

}  // namespace stretto::hier
