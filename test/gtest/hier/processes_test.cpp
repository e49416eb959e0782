// tl/hier on real processes, with shared memory inside nodes and UCX's TCP between them.
#include "support/processes.h"

#include <cstdlib>
#include <numeric>

#include "algorithms/harness/run_case.h"
#include "hier/namespaces.h"
#include "support/calls.h"

namespace stretto::test {
namespace {

constexpr std::array measured{Op::allgather, Op::allreduce, Op::alltoall, Op::alltoallv,
                              Op::barrier,   Op::bcast,     Op::reduce,   Op::reduce_scatter};

void check_all_collectives(const Member& member) {
  for (const Op op : all_collectives) {
    for (const std::size_t max_count : {20, 3000, 100'000}) {
      run_case(member, random_case(op, member.size(), max_count, max_count));
    }
  }
  run_case(member, {.op = Op::allreduce, .size = member.size(), .count = 300'001}, "hier/");
}

TEST(HierOnProcesses, ANodeMapMakesOneMachineSeveral) {
  for (const char* node_map : {"0,1,0,1", "0,1,2,1"}) {
    on_processes(
        4, {{{"NODE_MAP", node_map}, {"TL_HIER_TUNE", "inf"}, {"TL_HIER_SCRATCH_SIZE", "128k"}}},
        check_all_collectives);
  }
}

// Every rank takes itself for the root of a scatter, which is not tl/hier's, and so only sends.
TEST(HierOnProcesses, ABarrierFindsThatEarlierCallsDiffered) {
  on_processes(4, {{{"NODE_MAP", "0,0,1,1"}, {"LOG_LEVEL", "fatal"}}}, [](const Member& member) {
    run_case(member, {.op = Op::barrier, .size = 4}, "hier/");
    oob_barrier(member.oob());
    std::array<int, 4> blocks{};
    std::array<int, 1> own{};
    ucc_coll_args_t scatter = call_of(UCC_COLL_TYPE_SCATTER, blocks, own);
    scatter.root = member.rank();
    member.run(scatter);
    EXPECT_EQ(member.run(call_of(UCC_COLL_TYPE_BARRIER)), UCC_ERR_INVALID_PARAM);
  });
}

TEST(FlatOnProcesses, UsesSharedMemoryInsideANode) {
  on_bare_processes(3, [](const ucc_oob_coll_t& oob) {
    setenv("UCX_TLS", "tcp", 1);
    const Member member(oob, {{{"TLS", "ucp,shm"}, {"NODE_MAP", "0,0,1"}}});
    for (const Op op : all_collectives) {
      for (const std::size_t max_count : {20, 200'000}) {
        run_case(member, random_case(op, 3, max_count, max_count), "ucp/");
      }
    }
    const std::uint64_t before = tcp_segments_sent();
    constexpr unsigned calls = 100;
    for (unsigned call = 0; call < calls; ++call) {
      run_case(member, {.op = Op::alltoall, .size = 3}, "ucp/");
    }
    const double per_call = static_cast<double>(tcp_segments_sent() - before) / calls;
    EXPECT_NEAR(per_call, member.rank() == 2 ? 2 : 1, 0.49);
    oob_barrier(oob);  // A socket's count goes when its peer closes it.
  });
}

std::uint64_t segments_sent_by_all(const ucc_oob_coll_t& oob) {
  const std::vector all = launch::oob_gather<std::uint64_t>(oob, tcp_segments_sent());
  return std::reduce(all.begin(), all.end());
}

// Only traffic between the namespaces uses TCP, and a short message is one segment.
std::vector<std::uint64_t> count_messages(const Member& member, std::string_view choice) {
  std::vector<std::uint64_t> counts;
  for (const Op op : measured) {
    const Case test{.op = op, .size = 4, .root = 3, .count = 2, .seed = 1};
    // The median leaves out pings, and sockets that open or close as ranks connect.
    std::array<std::uint64_t, 9> samples{};
    for (std::uint64_t& segments : samples) {
      const std::uint64_t before = segments_sent_by_all(member.oob());
      run_case(member, test, choice);
      segments = segments_sent_by_all(member.oob()) - before;
    }
    std::ranges::sort(samples);
    counts.push_back(samples[samples.size() / 2]);
  }
  return counts;
}

void compare_with_flat(const ucc_oob_coll_t& oob) {
  const std::vector flat = count_messages(Member(oob, {{{"TLS", "ucp,shm"}}}), "ucp/");
  const Member member(oob);
  const std::vector hier = count_messages(member, "hier/");
  for (std::size_t index = 0; index < measured.size() && member.rank() == 0; ++index) {
    fmt::print("{:>15}: {} messages between nodes, and {} flat\n", name_of(measured[index]),
               hier[index], flat[index]);
    EXPECT_GT(hier[index], 0);
    EXPECT_LT(hier[index], flat[index]);
  }
  check_all_collectives(member);
}

// The parameter is the number of ranks in the first namespace, out of four.
class HierInNamespaces : public testing::TestWithParam<unsigned> {};

INSTANTIATE_TEST_SUITE_P(Split, HierInNamespaces, testing::Values(2, 3), [](const auto& test) {
  return fmt::format("{}_and_{}", test.param, 4 - test.param);
});

TEST_P(HierInNamespaces, IsRightAndSendsFewerMessagesThanFlat) {
  bool can_be_made = false;
  const std::string reason = log_of(
      [&] { can_be_made = is_true_in_a_child([] { return LinkedNamespaces().enter(0), true; }); });
  if (!can_be_made) {
    GTEST_SKIP() << "network namespaces cannot be made here: " << reason;
  }

  on_bare_processes(1, [](const ucc_oob_coll_t&) {
    const LinkedNamespaces namespaces;
    setenv("UCX_TLS", "tcp,sm", 1);
    setenv("UCX_NET_DEVICES", LinkedNamespaces::device, 1);
    on_bare_processes(4, [&](const ucc_oob_coll_t& oob) {
      namespaces.enter(oob.oob_ep < GetParam() ? 0 : 1);
      compare_with_flat(oob);
    });
  });
}

}  // namespace
}  // namespace stretto::test
