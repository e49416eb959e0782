// Results and selection of tl/nccl, on a GPU.
#include <stretto/request.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <climits>
#include <set>

#include "base/hash.h"
#include "components/tl/nccl/packed_sum.h"
#include "nccl/rig.h"

namespace stretto::test {
namespace {

using NcclResults = WithNccl;
using NcclMessages = WithNccl;
using NcclSelection = WithNccl;
using CallList = std::vector<std::unique_ptr<CheckedDeviceCall>>;

constexpr std::size_t runner_bytes = 64 * mib;
// Longer reductions in rank order take many rounds with this.
const MemberOptions small_scratch{{{"TL_NCCL_SCRATCH_SIZE", "256k"}}};

class NcclRanks : public WithNccl, public testing::WithParamInterface<unsigned> {};

TEST_P(NcclRanks, EveryCollectiveMatchesTheHost) {
  on_nodes(GetParam(), small_scratch, [](Member& member) {
    GpuTrialRunner runner(member, use_gpu(member), Memory::ordinary, runner_bytes);
    std::set<std::string> choices;
    std::uint64_t seed = std::uint64_t{1000} * member.size();
    for (const std::size_t count : {3, 0, 1500, 70'001}) {
      for (const Op op : all_collectives) {
        for (const Post how : {Post::plain, Post::on_stream, Post::replayed}) {
          Case test = random_case(op, member.size(), ++seed);
          test.count = count;
          test.datatype = test.datatype == UCC_DT_INT128 ? UCC_DT_INT64 : test.datatype;
          const std::string choice = runner.check(test, how);
          if (count > 3 && op != Op::barrier && op != Op::fanin && op != Op::fanout &&
              !has_agreed_counts(op)) {
            choices.insert(choice);
          }
        }
      }
    }
    EXPECT_EQ(choices, (std::set<std::string>{"nccl/native", "nccl/rank_order"}));
  });
}

INSTANTIATE_TEST_SUITE_P(, NcclRanks, testing::Values(2, 3, 4), testing::PrintToStringParamName());

TEST_F(NcclResults, EveryReductionOfEveryType) {
  on_nodes(3, small_scratch, [](Member& member) {
    GpuTrialRunner runner(member, use_gpu(member), Memory::ordinary, runner_bytes);
    std::uint64_t seed = 0;
    for (const ucc_datatype_t type :
         {UCC_DT_INT8, UCC_DT_INT16, UCC_DT_INT32, UCC_DT_INT64, UCC_DT_UINT8, UCC_DT_UINT16,
          UCC_DT_UINT32, UCC_DT_UINT64, UCC_DT_FLOAT16, UCC_DT_BFLOAT16, UCC_DT_FLOAT32,
          UCC_DT_FLOAT64}) {
      for (unsigned op = 0; op < UCC_OP_LAST; ++op) {
        if (op <= UCC_OP_MIN || op == UCC_OP_AVG || (op <= UCC_OP_BXOR && type < UCC_DT_FLOAT16)) {
          const Case test{.size = 3,
                          .count = ++seed % 2 == 0 ? 333U : 70'001U,
                          .datatype = type,
                          .reduction = static_cast<ucc_reduction_op_t>(op),
                          .seed = seed};
          EXPECT_TRUE(runner.check(test, Post::on_stream).starts_with("nccl/"));
        }
      }
    }
    const Case wide{.size = 3, .count = 333, .datatype = UCC_DT_INT128};
    EXPECT_TRUE(runner.check(wide, Post::on_stream).starts_with("ucp/"));
  });
}

// The seeds vary the buffers' alignment.
TEST_F(NcclResults, SumsAroundTheLongestThatIsPacked) {
  on_nodes(3, {}, [](Member& member) {
    GpuTrialRunner runner(member, use_gpu(member), Memory::ordinary, runner_bytes);
    Case test{.size = 3};
    for (const ucc_datatype_t type : {UCC_DT_INT8, UCC_DT_UINT32, UCC_DT_INT64, UCC_DT_FLOAT16,
                                      UCC_DT_BFLOAT16, UCC_DT_FLOAT32, UCC_DT_FLOAT64}) {
      test.datatype = type;
      const std::size_t longest = nccl::PackedSum::max_bytes / test.element_bytes();
      for (const std::size_t count : {std::size_t{1}, longest - 1, longest, longest + 1}) {
        for (const Post how : {Post::plain, Post::on_stream, Post::replayed}) {
          test.count = count;
          test.in_place = ++test.seed % 2 == 0 ? InPlace::none : InPlace::all;
          EXPECT_EQ(runner.check(test, how), "nccl/native");
        }
      }
    }
  });
}

TEST_F(NcclResults, WhatNcclComputesOtherwiseGivesOurResults) {
  on_nodes(3, {}, [](Member& member) {
    const VectorRank self(member);
    std::vector<float> terms{1, 2, 3};
    terms[member.rank()] = NAN;
    for (const ucc_reduction_op_t op : {UCC_OP_MAX, UCC_OP_MIN}) {
      for (const float result : self.reduced(terms, UCC_DT_FLOAT32, op)) {
        EXPECT_TRUE(std::isnan(result));
      }
    }
    const std::vector<int> extremes{INT_MAX, INT_MIN};
    EXPECT_EQ(self.reduced(extremes, UCC_DT_INT32, UCC_OP_AVG), extremes);
    const std::vector<std::uint16_t> least_and_greatest_halves{0x0001, 0x7bff};
    EXPECT_EQ(self.reduced(least_and_greatest_halves, UCC_DT_FLOAT16, UCC_OP_AVG),
              least_and_greatest_halves);
    EXPECT_EQ(self.reduced<float>({1, -2}, UCC_DT_FLOAT32_COMPLEX, UCC_OP_SUM),
              (std::vector<float>{3, -6}));
  });
}

const std::pair<std::string, std::string> batch_invariant{"TL_NCCL_BATCH_INVARIANT", "y"};

// Between nodes, and on one whose GPUs have no peer access.
TEST_F(NcclResults, BatchInvariantSumsGoInRankOrderAtAnySize) {
  const auto compare = [](const Member& member) {
    const VectorRank self(member);
    const auto term = [](unsigned rank, std::size_t index) {
      return static_cast<float>(hash_of(rank, index) % 1'000'003) / 997;
    };
    for (const std::size_t count : {100, 1'000'000}) {
      std::vector<float> own(count);
      std::vector<float> expected(count);
      for (std::size_t index = 0; index < count; ++index) {
        own[index] = term(member.rank(), index);
        expected[index] = term(0, index) + term(1, index) + term(2, index);
      }
      EXPECT_TRUE(self.reduced(own, UCC_DT_FLOAT32, UCC_OP_SUM) == expected);
    }
  };
  on_nodes(3, {{batch_invariant}}, compare);
  on_bare_processes(3, [&](const ucc_oob_coll_t& oob) {
    place_on(0, oob.oob_ep);
    compare(Member(oob, {{batch_invariant, {"TL_CUDA_LINKS", "nxx,xnx,xxn"}}}));
  });
}

TEST_F(NcclResults, AnIdleRankNeedNotNameItsMemory) {
  on_nodes(3, {}, [](Member& member) {
    const VectorRank self(member);
    const bool is_idle = member.rank() == 2;
    std::array<std::uint32_t, 3> counts{};
    std::array<std::uint32_t, 3> offsets{};
    counts[1 - member.rank() % 2] = is_idle ? 0 : 1;
    void* data = self.allreduce(1).dst.info.buffer;
    unsigned value = member.rank();
    must(cudaMemcpy(data, &value, sizeof value, cudaMemcpyDefault));
    must(cudaDeviceSynchronize());
    ucc_coll_args_t args{.mask = UCC_COLL_ARGS_FIELD_FLAGS, .coll_type = UCC_COLL_TYPE_ALLTOALLV};
    args.flags = UCC_COLL_ARGS_FLAG_IN_PLACE;
    args.dst.info_v = {is_idle ? nullptr : data, reinterpret_cast<ucc_count_t*>(counts.data()),
                       reinterpret_cast<ucc_aint_t*>(offsets.data()), UCC_DT_UINT32,
                       UCC_MEMORY_TYPE_UNKNOWN};
    EXPECT_EQ(member.run(args), UCC_OK);
    must(cudaMemcpy(&value, data, sizeof value, cudaMemcpyDefault));
    EXPECT_EQ(value, is_idle ? 2 : 1 - member.rank());
  });
}

// More than NCCL buffers, so that a send cannot end before its receive.
constexpr std::size_t long_count = 3'000'001;

Case message(Rank from, Rank to, std::size_t count) {
  return {.op = Op::bcast,
          .size = 2,
          .count = count,
          .runs = 3,
          .seed = hash_of(from, to, count),
          .active_set = ActiveSet{from, static_cast<std::int32_t>(to - from)}};
}

void verify(const Member& member, cudaStream_t stream, const CallList& calls) {
  for (const auto& call : calls) {
    member.wait(call->request());
  }
  for (const auto& call : calls) {
    call->download();
    must(cudaStreamSynchronize(stream));
    call->verify();
    EXPECT_EQ(call->choice(), "nccl/native");
  }
}

// Each rank's first post waits for a rank that is itself waiting for another.
TEST_F(NcclMessages, ARingMaySendBeforeItReceives) {
  on_nodes(3, {}, [](Member& member) {
    cudaStream_t stream = use_gpu(member);
    const GpuTrialRunner runner(member, stream, Memory::ordinary, runner_bytes);
    const StreamEngine sender(member, use_gpu(member));
    const StreamEngine receiver(member, use_gpu(member));
    const Rank rank = member.rank();
    CallList calls;
    for (const bool sends : {true, false}) {
      calls.push_back(sends ? runner.init(message(rank, (rank + 1) % 3, long_count), 0)
                            : runner.init(message((rank + 2) % 3, rank, long_count), 1));
      calls.back()->fill_and_upload();
      must(cudaStreamSynchronize(stream));
      (sends ? sender : receiver).post(calls.back()->request());
    }
    verify(member, stream, calls);
  });
}

class NcclQueues : public WithNccl, public testing::WithParamInterface<unsigned> {};

// Megatron asks for one hardware queue, and CUDA's default is eight.
INSTANTIATE_TEST_SUITE_P(, NcclQueues, testing::Values(1, 8), testing::PrintToStringParamName());

TEST_P(NcclQueues, ABatchOfAllPairsRunsEagerlyAndInAGraph) {
  on_nodes(3, {}, [](Member& member) {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", std::to_string(GetParam()).c_str(), 1);
    cudaStream_t stream = use_gpu(member);
    const GpuTrialRunner runner(member, stream, Memory::ordinary, 2 * runner_bytes);
    const StreamEngine engine(member, stream);
    CallList calls;
    std::vector<ucc_coll_req_h> requests;
    for (const bool sends : {true, false}) {
      for (const Rank distance : {1, 2}) {
        const Rank peer = (member.rank() + distance) % 3;
        for (const std::size_t count : {long_count, std::size_t{5}}) {
          calls.push_back(sends ? runner.init(message(member.rank(), peer, count), 0)
                                : runner.init(message(peer, member.rank(), count), 1));
          requests.push_back(calls.back()->request());
        }
      }
    }
    const auto post = [&] {
      launch::check(stretto_ee_post_batch(engine.handle(), requests.data(), requests.size()),
                    "batch");
    };
    std::ranges::for_each(calls, &CheckedDeviceCall::fill_and_upload);
    post();
    verify(member, stream, calls);
    const auto graph = capture(stream, post);
    std::ranges::for_each(calls, &CheckedDeviceCall::fill_and_upload);
    must(cudaGraphLaunch(graph.get(), stream));
    verify(member, stream, calls);
  });
}

// Rank 1 runs its two messages in turn, and starts with either.
TEST_P(NcclQueues, ABatchEndsInWhateverOrderItsPeerPosts) {
  on_nodes(2, {}, [](Member& member) {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", std::to_string(GetParam()).c_str(), 1);
    cudaStream_t stream = use_gpu(member);
    const GpuTrialRunner runner(member, stream, Memory::ordinary, runner_bytes);
    const StreamEngine engine(member, stream);
    CallList calls;
    for (const Rank from : {0, 1}) {
      calls.push_back(runner.init(message(from, 1 - from, long_count), member.rank() ^ from));
    }
    for (const Rank first : {0, 1}) {
      const std::array requests{calls[first]->request(), calls[1 - first]->request()};
      std::ranges::for_each(calls, &CheckedDeviceCall::fill_and_upload);
      if (member.rank() == 0) {
        launch::check(stretto_ee_post_batch(engine.handle(), requests.data(), requests.size()),
                      "batch");
      } else {
        engine.post(requests[0]);
        engine.post(requests[1]);
      }
      verify(member, stream, calls);
    }
  });
}

// Rank 1's receive stays on its GPU until the team's first collective has ended.
void run_first_collective_beside_a_receive(bool is_one_node, const MemberOptions& options) {
  on_bare_processes(2, [&](const ucc_oob_coll_t& oob) {
    place_on(is_one_node ? 0 : oob.oob_ep, oob.oob_ep);
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);  // No stream is to share the receive's queue.
    const Member member(oob, options);
    const VectorRank self(member);
    cudaStream_t stream = use_gpu(member);
    const GpuTrialRunner runner(member, stream, Memory::ordinary, mib);
    const auto call = runner.init(message(0, 1, 10), member.rank());
    call->start(Post::plain);
    call->finish(Post::plain);
    EXPECT_TRUE(call->choice().starts_with(is_one_node ? "cuda/" : "nccl/"));
    if (member.rank() == 1) {
      call->start(Post::plain);
    }
    self.warm_up();
    if (member.rank() == 0) {
      call->start(Post::plain);
    }
    call->finish(Post::plain);
  });
}

TEST_F(NcclMessages, AnOpenReceiveHoldsUpNoSetUpBetweenNodes) {
  run_first_collective_beside_a_receive(false, {});
}

TEST_F(NcclMessages, AnOpenReceiveHoldsUpNoSetUpInsideANode) {
  run_first_collective_beside_a_receive(true, {{{"TL_NCCL_TUNE", "allreduce:inf"}}});
}

// The second message fits NCCL's buffers, but not the sockets'.
TEST_F(NcclMessages, ALateReceiverGetsWhatARankSentBeforeItExited) {
  const Shared<std::atomic<bool>> is_exiting;
  const Exits exits =
      on_processes_that_may_die(2, deadline_seconds(120), [&](const ucc_oob_coll_t& oob) {
        place_on(oob.oob_ep, oob.oob_ep);
        setenv("NCCL_SOCKET_SNDBUF", "8192", 1);
        setenv("NCCL_SOCKET_RCVBUF", "8192", 1);
        {
          const Member member(oob);
          const GpuTrialRunner runner(member, use_gpu(member), Memory::ordinary, runner_bytes);
          for (const std::size_t count : {1, 50'000}) {
            if (member.rank() == 1 && count > 1) {
              progress_until(member, [&] { return is_exiting->load(); });
              sleep(2);
            }
            const auto call = runner.init(message(0, 1, count), member.rank());
            call->start(Post::plain);
            call->finish(Post::plain);
            EXPECT_EQ(call->choice(), "nccl/native");
          }
        }
        if (oob.oob_ep == 0) {
          report_pass();
          *is_exiting = true;
          std::exit(EXIT_SUCCESS);
        }
      });
  EXPECT_EQ(exits.passed, 2);
}

TEST_F(NcclResults, TheFirstCallsOfATeamMayBeCaptured) {
  on_nodes(2, {}, [](Member& member) {
    GpuTrialRunner runner(member, use_gpu(member), Memory::ordinary, runner_bytes);
    for (const Op op : {Op::allreduce, Op::alltoall}) {
      EXPECT_EQ(runner.check({.op = op, .size = 2, .count = 900}, Post::replayed), "nccl/native");
    }
  });
}

// Runs an allreduce of each count on three ranks, of which `place` prepares each.
void expect_choices(const MemberOptions& options, const std::function<void(unsigned)>& place,
                    const std::vector<std::pair<std::size_t, std::string>>& choices) {
  on_bare_processes(3, [&](const ucc_oob_coll_t& oob) {
    place(oob.oob_ep);
    const Member member(oob, options);
    GpuTrialRunner runner(member, use_gpu(0), Memory::ordinary, runner_bytes);
    for (const auto& [count, choice] : choices) {
      const std::string chosen =
          runner.check({.size = 3, .count = count, .datatype = UCC_DT_FLOAT32}, Post::on_stream);
      EXPECT_EQ(chosen.substr(0, chosen.find('/')), choice) << count << " elements";
    }
  });
}

TEST_F(NcclSelection, RanksThatShareAGpuOnOneHostAreStaged) {
  expect_choices({}, [](unsigned rank) { place_on(rank, 0); }, {{10, "ucp"}});
  expect_choices({}, [](unsigned rank) { place_on(rank / 2, rank / 2); }, {{10, "hier"}});
}

TEST_F(NcclSelection, AllRanksFallBackIfOneCannotStartNccl) {
  for (const unsigned broken : {0, 2}) {
    const auto place = [broken](unsigned rank) {
      place_on(rank, rank);
      if (rank == broken) {
        setenv("NCCL_SOCKET_IFNAME", "=none", 1);
      }
    };
    expect_choices({}, place, {{10, "ucp"}});
  }
}

TEST_F(NcclSelection, InsideANodeARuleGivesItCalls) {
  const auto apart_for_nccl = [](unsigned rank) { place_on(0, rank); };
  expect_choices({}, apart_for_nccl, {{100'000, "cuda"}});
  expect_choices({{{"TL_NCCL_TUNE", "allreduce:64k-inf:inf"}}}, apart_for_nccl,
                 {{100'000, "nccl"}, {10, "cuda"}});
}

TEST_F(NcclSelection, LongCallsOverPcieGoToNcclUnlessARuleSaysOtherwise) {
  const auto apart_for_nccl = [](unsigned rank) { place_on(0, rank); };
  const std::pair<std::string, std::string> pcie{"TL_CUDA_LINKS", "ppp,ppp,ppp"};
  expect_choices({{pcie, {"TL_CUDA_TUNE", "allreduce:1M-inf:@two_shot"}}}, apart_for_nccl,
                 {{100'000, "nccl"}, {10, "cuda"}, {1'000'000, "cuda"}});
  expect_choices({{pcie}}, [](unsigned /*rank*/) { place_on(0, 0); }, {{100'000, "cuda"}});
}

TEST_F(NcclSelection, SumsInRankOrderStayWithPeerAccessUnlessARuleNamesThem) {
  const auto apart_for_nccl = [](unsigned rank) { place_on(0, rank); };
  const auto expect = [&](const char* setting, const char* value, const char* choice) {
    expect_choices({{batch_invariant, {setting, value}}}, apart_for_nccl, {{100'000, choice}});
  };
  expect("TL_CUDA_LINKS", "ppp,ppp,ppp", "cuda");
  expect("TL_NCCL_TUNE", "allreduce:@native:inf", "cuda");
  expect("TL_NCCL_TUNE", "allreduce:@rank_order:inf", "nccl");
}

// Plain posts use a stream of each transport's. The short product must not overtake the long sum.
TEST_F(NcclSelection, CallsThatTwoTransportsShareRunInOrder) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    place_on(0, oob.oob_ep);
    const Member member(oob, {{{"TL_NCCL_TUNE", "allreduce:64k-inf:inf"}}});
    const VectorRank rank(member);
    std::vector<int> values(VectorRank::capacity / sizeof(int));
    const ucc_coll_args_t sum = rank.allreduce(values.size());
    ucc_coll_args_t product = rank.allreduce(1);
    product.src.info.buffer = product.dst.info.buffer =
        static_cast<int*>(sum.dst.info.buffer) + values.size() - 1;
    product.op = UCC_OP_PROD;
    for (int round = 0; round < 3; ++round) {
      std::ranges::fill(values, 3);
      must(cudaMemcpy(sum.dst.info.buffer, values.data(), VectorRank::capacity, cudaMemcpyDefault));
      must(cudaDeviceSynchronize());
      const std::array requests{launch::init_request(sum, member.team()),
                                launch::init_request(product, member.team())};
      for (ucc_coll_req_h request : requests) {
        launch::check(ucc_collective_post(request), "posting");
      }
      for (ucc_coll_req_h request : requests) {
        EXPECT_EQ(rank.finish(request), UCC_OK);
      }
      must(cudaMemcpy(values.data(), sum.dst.info.buffer, VectorRank::capacity, cudaMemcpyDefault));
      EXPECT_EQ(values.back(), (3 + 3) * (3 + 3));
    }
  });
}

}  // namespace
}  // namespace stretto::test
