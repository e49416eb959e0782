#include "components/tl/cuda/algorithms.h"

#include <fmt/format.h>

#include <vector>

namespace stretto::gpu {
namespace {

constexpr MemoryKinds on_gpu = only(MemoryKind::cuda);
constexpr MemoryKinds also_managed = on_gpu | only(MemoryKind::cuda_managed);

// An operation's first algorithm accepts any call, and so is the fallback for the others.
void add_collective(Op op, std::vector<CudaAlgorithm>& all) {
  const auto add = [&](std::string_view name, std::string_view summary, Method method) {
    all.push_back({{op, name, summary, also_managed}, method});
  };
  const std::size_t first = all.size();
  const bool moves_data = op != Op::barrier && op != Op::fanin && op != Op::fanout;
  const bool is_vector_reduction = op == Op::allreduce || op == Op::reduce;
  const bool hides_counts = op == Op::alltoallv || op == Op::gatherv || op == Op::scatterv;
  if (moves_data && !is_vector_reduction) {
    add("linear",
        op == Op::bcast ? "each rank loads the root's data; also send and receive"
                        : "each block goes straight to its rank",
        Method::standard);
  }
  if (is_vector_reduction || op == Op::bcast) {
    add("two_shot", "each rank gets one slice, and passes it on", Method::two_shot);
  }
  if (!hides_counts) {
    add("one_shot", "short blocks travel in packets, in one hop", Method::one_shot);
  }
  if (moves_data && !reduces(op)) {
    add("copy_engine", "copies through the windows, and waits on no SM", Method::copy_engine);
  }
  // Rules may also use upstream's names, and `push` for alltoall.
  const std::string_view usual = all[first].name;
  for (const std::string_view name : {"auto", "ring", "linear", "nvls", "push"}) {
    if (name != usual && (name != "push" || op == Op::alltoall)) {
      all.push_back({{op, name, "another name for the first", also_managed, usual}});
    }
  }
}

std::vector<CudaAlgorithm> list_algorithms() {
  std::vector<CudaAlgorithm> all{
      {{Op::count, "tally", "one block counts", on_gpu}},
      {{Op::plan, "throughput", "the SM budget sorts the tokens", on_gpu}},
      {{Op::plan, "low_latency", "one block sorts the tokens", on_gpu}, Method::low_latency},
      {{Op::dispatch, "throughput", "each token is loaded once and stored to its ranks", on_gpu}},
      {{Op::dispatch, "low_latency", "the same; in a graph it meets its peers during the plan",
        on_gpu},
       Method::low_latency},
      {{Op::combine, "pull", "a token's source loads one row from each of its ranks", on_gpu}},
      {{Op::matmul_reduce_scatter, "push", "GEMMs write chunks straight to their owners", on_gpu}},
  };
  for (std::size_t op = 0; op < collective_count; ++op) {
    add_collective(static_cast<Op>(op), all);
  }
  return all;
}

}  // namespace

std::span<const CudaAlgorithm> cuda_algorithms() {
  static const std::vector<CudaAlgorithm> all = list_algorithms();
  return all;
}

// Two shots cost a hop. They take load off the root's link in a bcast, and off all links in an
// allreduce of several ranks.
std::string default_cuda_tuning(const TeamShape& shape) {
  constexpr std::uint64_t one_shot_block = 64 * kib;
  return fmt::format(
      "plan,dispatch:0-513:@low_latency#"
      "allreduce:0-{}:@one_shot#"
      "bcast,reduce,reduce_scatter:0-{}:@one_shot#"
      "allgather,allgatherv,alltoall,gather,reduce_scatterv,scatter:0-{}:@one_shot#"
      "bcast:[3-inf]:256k-inf:@two_shot",
      shape.size >= 4 ? 24 * kib : one_shot_block + 1, one_shot_block + 1,
      one_shot_block * shape.size + 1);
}

}  // namespace stretto::gpu
