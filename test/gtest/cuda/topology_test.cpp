// The algorithms that a team selects on described machines of eight GPUs.
#include "cuda/trial_runner.h"

namespace stretto::test {
namespace {

constexpr Rank gpus = 8;

// The text of TL_CUDA_LINKS.
std::string describe(char (*letter)(Rank from, Rank to)) {
  std::string rows;
  for (Rank from = 0; from < gpus; ++from) {
    rows += from == 0 ? "" : ",";
    for (Rank to = 0; to < gpus; ++to) {
      rows += letter(from, to);
    }
  }
  return rows;
}

const std::string nvswitch = describe([](Rank, Rank) { return 'n'; });
const std::string bridged_pairs =
    describe([](Rank from, Rank to) { return from / 2 == to / 2 ? 'n' : 'p'; });
const std::string two_sockets =
    describe([](Rank from, Rank to) { return from / 4 == to / 4 ? 'p' : 'x'; });
const std::string one_way =
    describe([](Rank from, Rank to) { return from == 6 && to == 1 ? 'x' : 'n'; });

using CudaLinks = WithGpu;

// The data still moves within one card.
TEST_F(CudaLinks, DecideTheVoteAndTheAlgorithm) {
  const Case long_bcast{.op = Op::bcast, .size = gpus, .root = 3, .count = 400'003};
  on_bare_processes(gpus, [&](const ucc_oob_coll_t& oob) {
    for (const std::string& rows : {nvswitch, bridged_pairs, two_sockets, one_way}) {
      LogFile log;
      MemberOptions options = log.options();
      options.settings.emplace_back("TL_CUDA_LINKS", rows);
      const Member member(oob, options);
      GpuTrialRunner runner(member, use_gpu(member), Memory::ordinary, 4 * mib);
      const std::string choice = runner.check(long_bcast, Post::plain);
      if (rows == nvswitch || rows == bridged_pairs) {
        EXPECT_EQ(choice, "cuda/two_shot");
        EXPECT_EQ(runner.check({.size = gpus, .count = 5000}, Post::plain),
                  rows == nvswitch ? "cuda/one_shot" : "cuda/two_shot");
        log.expect(fmt::format("rank {} is reached through {}", member.rank() ^ 2,
                               rows == nvswitch ? "NVLink" : "PCIe"));
      } else {
        EXPECT_FALSE(choice.starts_with("cuda/")) << choice;
      }
      // Neighbours reach each other on all of these machines.
      const Case message{
          .op = Op::bcast, .size = 2, .active_set = ActiveSet{member.rank() / 2 * 2, 1}};
      EXPECT_EQ(runner.init(message, member.rank() % 2)->choice(), "cuda/linear");
      oob_barrier(member.oob());
    }
  });
}

TEST_F(CudaLinks, ALongBcastIsRelayedAmongThreeRanksOrMore) {
  for (const Rank ranks : {2, 3}) {
    on_bare_processes(ranks, [&](const ucc_oob_coll_t& oob) {
      const Member member(oob, {});
      GpuTrialRunner runner(member, use_gpu(member), Memory::ordinary, mib);
      EXPECT_EQ(runner.check({.op = Op::bcast, .size = ranks, .count = 100'003}, Post::plain),
                ranks == 2 ? "cuda/linear" : "cuda/two_shot");
    });
  }
}

}  // namespace
}  // namespace stretto::test
