// What each rank sends and allocates, on 64 ranks and on 1024.
#include <gtest/gtest.h>
#include <malloc.h>

#include <memory>

#include "algorithms/harness/case.h"
#include "algorithms/harness/job.h"
#include "support/pool_blocks.h"

namespace stretto::test {
namespace {

using Formula = std::uint64_t (*)(std::uint64_t ranks, std::uint64_t log2_ranks);

struct Workload {
  Op op;
  std::string_view algorithm;
  std::size_t count;     // Of int32, in the vector or in one block.
  Formula max_messages;  // From any one rank.
  bool memory_is_linear = false;
};

// The radix is 4, so a k-nomial algorithm has log2(ranks) / 2 rounds of three messages.
const std::array workloads{
    Workload{Op::allreduce, "knomial", 2, [](auto, auto log) { return 3 * log / 2; }},
    Workload{Op::allreduce, "sra_knomial", 1024, [](auto, auto log) { return 3 * log; }},
    Workload{Op::allreduce, "dbt", 2048, [](auto, auto) { return std::uint64_t{4}; }},
    Workload{Op::bcast, "knomial", 2, [](auto, auto log) { return 3 * log / 2; }},
    Workload{Op::bcast, "sag_knomial", 1024, [](auto, auto log) { return 3 * log; }},
    Workload{Op::bcast, "dbt", 2048, [](auto, auto) { return std::uint64_t{2}; }},
    Workload{Op::alltoall, "bruck", 1, [](auto, auto log) { return log; }, true},
    Workload{Op::alltoall, "pairwise", 2, [](auto ranks, auto) { return ranks - 1; }, true},
};

struct Cost {
  std::uint64_t max_messages = 0;
  std::uint64_t mean_memory = 0;
};

std::uint64_t max_messages(Job& job) {
  std::uint64_t most = 0;
  for (Rank rank = 0; rank < job.size(); ++rank) {
    most = std::max(most, job.network().sent_by(rank).all.messages);
  }
  return most;
}

// A call's peak use of its pool is then what the pool has to allocate.
void empty_pools(Job& job) {
  for (Rank rank = 0; rank < job.size(); ++rank) {
    const Context::Entered entered(job.network().port(rank).context());
    Pool* pool = Pool::make_current(nullptr);
    std::destroy_at(pool);
    std::construct_at(pool);
  }
}

// The reference is too slow for so many ranks, so the results have closed forms.
Cost measure(Job& job, const Workload& work) {
  const std::size_t ranks = job.size();
  const std::size_t count = work.op == Op::alltoall ? work.count * ranks : work.count;
  const auto input = [&](std::size_t rank, std::size_t index) { return rank * 4096 + index; };
  const auto expected = [&](std::size_t rank, std::size_t index) {
    switch (work.op) {
      case Op::allreduce:
        return 4096 * (ranks * (ranks - 1) / 2) + ranks * index;
      case Op::bcast:
        return input(0, index);
      default:
        return input(index / work.count, rank * work.count + index % work.count);
    }
  };

  std::vector<std::uint32_t> inputs(ranks * count);
  std::vector<std::uint32_t> results(ranks * count);
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    inputs[index] = static_cast<std::uint32_t>(input(index / count, index % count));
  }
  empty_pools(job);
  job.network().reset_traffic();
  job.network().hold_every_sender();
  pool_bytes_allocated = 0;
  job.run(
      [&](Rank rank) {
        return ucc_coll_args_t{
            .coll_type = coll_type_of(work.op),
            .src = {.info = {&inputs[rank * count], count, UCC_DT_UINT32, UCC_MEMORY_TYPE_HOST}},
            .dst = {.info = {&results[rank * count], count, UCC_DT_UINT32, UCC_MEMORY_TYPE_HOST}}};
      },
      work.algorithm);

  const std::vector<std::uint32_t>& found = work.op == Op::bcast ? inputs : results;
  for (std::size_t index = 0; index < found.size(); ++index) {
    require(found[index] == static_cast<std::uint32_t>(expected(index / count, index % count)),
            "{} is wrong on rank {}", work.algorithm, index / count);
  }
  return {max_messages(job), pool_bytes_allocated / ranks};
}

struct Costs {
  Cost team;
  std::vector<Cost> calls;
};

std::size_t heap_in_use() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

Costs measure_all(Rank ranks) {
  const std::string tune = fmt::format(
      "allreduce:0-4k:@knomial#allreduce:4k-8k:@sra_knomial#allreduce:8k-inf:@dbt#"
      "bcast:0-4k:@knomial#bcast:4k-8k:@sag_knomial#bcast:8k-inf:@dbt#"
      "alltoall:0-{0}:@bruck#alltoall:{0}-inf:@pairwise",
      8 * ranks);
  const std::size_t heap_before = heap_in_use();
  Job job({.size = ranks, .settings = {{"TL_TEST_TUNE", tune}}, .piece_bytes = 256 * kib});
  Costs costs{.team = {max_messages(job), (heap_in_use() - heap_before) / ranks}};
  for (const Workload& work : workloads) {
    costs.calls.push_back(measure(job, work));
  }
  return costs;
}

void print_row(std::string_view what, const Cost& few, const Cost& many) {
  fmt::print("| {} | {} | {} | {} | {} |\n", what, few.max_messages, many.max_messages,
             few.mean_memory, many.mean_memory);
}

TEST(Scaling, MessagesAndMemoryGrowAsEachAlgorithmSays) {
  const Costs few = measure_all(64);
  const Costs many = measure_all(1024);

  fmt::print("| | Messages, 64 | Messages, 1024 | Bytes, 64 | Bytes, 1024 |\n");
  print_row("context and team", few.team, many.team);
  EXPECT_EQ(many.team.max_messages, 0);  // The caller's OOB carries all of it.
  EXPECT_LE(many.team.mean_memory, few.team.mean_memory * 16);

  for (std::size_t index = 0; index < workloads.size(); ++index) {
    const Workload& work = workloads[index];
    const std::string name = fmt::format("{} {}", name_of(work.op), work.algorithm);
    SCOPED_TRACE(name);
    print_row(name, few.calls[index], many.calls[index]);
    EXPECT_EQ(few.calls[index].max_messages, work.max_messages(64, 6));
    EXPECT_EQ(many.calls[index].max_messages, work.max_messages(1024, 10));
#ifndef STRETTO_ADDRESS_SANITIZER  // Its pools recycle nothing, so a total is no peak.
    EXPECT_GT(few.calls[index].mean_memory, 0);
    EXPECT_LE(many.calls[index].mean_memory,
              few.calls[index].mean_memory * (work.memory_is_linear ? 16 : 2));
#endif
  }
}

}  // namespace
}  // namespace stretto::test
