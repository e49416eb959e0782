#include "algorithms/ep/algorithms.h"

namespace stretto {
namespace {

constexpr ChannelAlgorithm count_local{{Op::count, "local", "one pass over the indices"},
                                       ep::count};
constexpr ChannelAlgorithm plan_direct{
    {Op::plan, "direct", "each rank tells every other which tokens it will send"}, ep::plan_direct};
constexpr ChannelAlgorithm plan_relayed{
    {Op::plan, "relayed", "as direct, and also tells one rank of each other node"},
    ep::plan_relayed};
constexpr ChannelAlgorithm dispatch_direct{
    {Op::dispatch, "direct", "a token goes once to each rank that has an expert of it"},
    ep::dispatch_direct};
constexpr ChannelAlgorithm dispatch_relayed{
    {Op::dispatch, "relayed", "a token goes once to each other node, and is forwarded there"},
    ep::dispatch_relayed};
constexpr ChannelAlgorithm combine_direct{
    {Op::combine, "direct",
     "each rank sums its rows of a token, and sends the sum to the token's source rank"},
    ep::combine_direct};

}  // namespace

std::vector<const Algorithm*> portable_expert_algorithms() {
  return {&count_local, &plan_direct, &dispatch_direct, &combine_direct};
}

// Summing inside a node first would round differently from every other transport.
std::vector<const Algorithm*> node_aware_expert_algorithms() {
  return {&count_local, &plan_relayed, &dispatch_relayed, &dispatch_direct, &combine_direct};
}

}  // namespace stretto
