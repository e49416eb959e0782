// The names and numbers that TUNE rules use. New entries go after an operation's old ones.
#include "algorithms/collectives.h"

#include "algorithms/channel_transport.h"

namespace stretto {
namespace {

constexpr ChannelAlgorithm entry(Op op, std::string_view name, AlgorithmBody body,
                                 std::string_view summary) {
  return {{.op = op, .name = name, .summary = summary}, body};
}

constexpr ChannelAlgorithm alias(Op op, std::string_view name, AlgorithmBody body,
                                 std::string_view runs_as) {
  return {{.op = op, .name = name, .summary = "a name from upstream UCC", .runs_as = runs_as},
          body};
}

using enum Op;

constexpr std::array catalogue{
    entry(allgather, "knomial", allgather_knomial,
          "k-nomial groups exchange all the blocks they have"),
    entry(allgather, "ring", allgather_ring, "blocks go round a ring"),
    alias(allgather, "neighbor", allgather_ring, "ring"),
    entry(allgather, "bruck", allgather_bruck, "each round doubles the blocks that a rank holds"),
    alias(allgather, "sparbit", allgather_bruck, "bruck"),
    entry(allgather, "linear", allgather_linear, "every rank sends to all others at once"),
    entry(allgather, "batched", allgather_batched, "linear, with a window of peers"),

    entry(allgatherv, "ring", allgather_ring, "blocks go round a ring"),
    entry(allgatherv, "knomial", allgatherv_knomial,
          "k-nomial groups exchange all the blocks they have"),
    entry(allgatherv, "linear", allgather_linear, "every rank sends to all others at once"),

    entry(allreduce, "knomial", allreduce_knomial, "k-nomial groups reduce whole vectors"),
    entry(allreduce, "sra_knomial", allreduce_sra_knomial, "k-nomial scatter-reduce and allgather"),
    alias(allreduce, "sliding_window", allreduce_ring, "ring"),
    entry(allreduce, "dbt", allreduce_double_tree, "pieces go up and down two binary trees"),
    entry(allreduce, "ring", allreduce_ring, "reduce-scatter and allgather round a ring"),
    entry(allreduce, "direct", allreduce_direct, "every rank reduces every vector, in one round"),
    entry(allreduce, "direct_two_shot", allreduce_direct_two_shot,
          "every rank reduces one block, and sends it to all"),

    entry(alltoall, "pairwise", alltoall_pairwise, "pairs swap blocks, a window at a time"),
    entry(alltoall, "bruck", alltoall_bruck, "blocks travel together, in log2(size) rounds"),
    alias(alltoall, "onesided", alltoall_pairwise, "pairwise"),

    entry(alltoallv, "pairwise", alltoall_pairwise, "pairs swap blocks, a window at a time"),
    alias(alltoallv, "hybrid", alltoall_pairwise, "pairwise"),
    ChannelAlgorithm{{.op = alltoallv,
                      .name = "onesided",
                      .summary = "with a work buffer, senders say where their blocks land",
                      .runs_as = "pairwise",
                      .is_one_sided = true},
                     alltoallv_onesided},

    entry(barrier, "knomial", barrier_knomial, "dissemination with a radix"),

    entry(bcast, "knomial", bcast_knomial, "pieces go down a k-nomial tree"),
    entry(bcast, "sag_knomial", bcast_sag_knomial, "k-nomial scatter and allgather"),
    entry(bcast, "dbt", bcast_double_tree, "pieces go down two binary trees"),

    entry(fanin, "knomial", fanin_knomial, "signals go up a k-nomial tree"),
    entry(fanout, "knomial", fanout_knomial, "signals go down a k-nomial tree"),

    entry(gather, "knomial", gather_knomial, "subtrees' blocks go up a k-nomial tree"),
    entry(gather, "linear", gather_linear, "every rank sends to the root"),
    entry(gatherv, "linear", gather_linear, "every rank sends to the root"),

    entry(reduce, "knomial", reduce_knomial, "pieces go up a k-nomial tree"),
    entry(reduce, "dbt", reduce_double_tree, "pieces go up two binary trees"),
    entry(reduce, "srg", reduce_srg_knomial, "k-nomial scatter-reduce and gather"),
    entry(reduce, "direct", reduce_direct, "the root reduces every vector, in one round"),

    entry(reduce_scatter, "ring", reduce_scatter_ring, "partial results go round a ring"),
    entry(reduce_scatter, "knomial", reduce_scatter_knomial, "k-nomial groups split the reduction"),
    entry(reduce_scatter, "direct", reduce_scatter_direct, "every rank reduces its block at once"),

    entry(reduce_scatterv, "ring", reduce_scatter_ring, "partial results go round a ring"),
    entry(reduce_scatterv, "knomial", reduce_scatter_knomial,
          "k-nomial groups split the reduction"),
    entry(reduce_scatterv, "direct", reduce_scatter_direct, "every rank reduces its block at once"),

    entry(scatter, "knomial", scatter_knomial, "subtrees' blocks go down a k-nomial tree"),
    entry(scatter, "linear", scatter_linear, "the root sends to every rank"),
    entry(scatterv, "linear", scatter_linear, "the root sends to every rank"),
};

}  // namespace

std::vector<const Algorithm*> portable_collectives() {
  std::vector<const Algorithm*> algorithms;
  algorithms.reserve(catalogue.size());
  for (const ChannelAlgorithm& algorithm : catalogue) {
    algorithms.push_back(&algorithm);
  }
  return algorithms;
}

}  // namespace stretto
