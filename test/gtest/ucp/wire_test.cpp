// tl/ucp's handling of messages, failures and shutdown, on real processes.
#include <malloc.h>
#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <vector>

#include "algorithms/harness/forcing.h"
#include "base/clock.h"
#include "faults/outcomes.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

using testing::HasSubstr;

// Many of these tests cut a connection in the middle of a message.
[[maybe_unused]] const bool has_exemption = (exempt_ucx_leaks(), true);

struct Route {
  const char* name;
  const char* ucx_transports;
  bool spans_nodes;
};

void PrintTo(const Route& route, std::ostream* out) { *out << route.name; }

void progress(const Member& member, int times) {
  for (int i = 0; i < times; ++i) {
    ucc_context_progress(member.context());
  }
}

ucc_team_h make_second_team(const Member& member) {
  return member.make_team({.mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_OOB,
                           .ep = member.rank(),
                           .oob = member.oob()});
}

// An alltoall whose every byte tells where it came from.
class Exchange {
 public:
  Exchange(const Member& member, std::size_t block_bytes, unsigned seed = 0)
      : member_(member),
        block_bytes_(block_bytes),
        seed_(seed),
        src(block_bytes * member.size()),
        dst(src.size()) {
    for (std::size_t at = 0; at < src.size(); ++at) {
      src[at] = byte_at(member.rank(), at);
    }
  }

  ucc_coll_req_h post(ucc_team_h team = nullptr, double timeout = 0) {
    ucc_coll_args_t args{.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                         .coll_type = UCC_COLL_TYPE_ALLTOALL,
                         .src = {{src.data(), src.size(), UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST}},
                         .dst = {{dst.data(), dst.size(), UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST}},
                         .flags = timeout > 0 ? std::uint64_t{UCC_COLL_ARGS_FLAG_TIMEOUT} : 0,
                         .timeout = timeout};
    launch::check(ucc_collective_init_and_post(&args, &request_, team ? team : member_.team()),
                  "posting");
    return request_;
  }

  ucc_status_t finish() {
    const ucc_status_t status = member_.wait(request_);
    ucc_collective_finalize(request_);
    return status;
  }

  bool is_right() const {
    for (std::size_t at = 0; at < dst.size(); ++at) {
      if (dst[at] !=
          byte_at(at / block_bytes_, member_.rank() * block_bytes_ + at % block_bytes_)) {
        return false;
      }
    }
    return true;
  }

  bool succeeds(ucc_team_h team = nullptr) {
    post(team);
    return finish() == UCC_OK && is_right();
  }

 private:
  std::uint8_t byte_at(std::size_t sender, std::size_t at) const {
    return static_cast<std::uint8_t>((at + 7 * sender + 13 * seed_) % 251 + 1);
  }

  const Member& member_;
  std::size_t block_bytes_;
  unsigned seed_;
  ucc_coll_req_h request_ = nullptr;

 public:
  std::vector<std::uint8_t> src;
  std::vector<std::uint8_t> dst;
};

class Ucp : public testing::TestWithParam<Route> {
 protected:
  static std::unique_ptr<Member> join(const ucc_oob_coll_t& oob, MemberOptions options = {}) {
    setenv("UCX_TLS", GetParam().ucx_transports, 1);
    options.settings.emplace_back("TLS", "ucp");
    options.settings.emplace_back("NODE_MAP",
                                  std::to_string(GetParam().spans_nodes ? oob.oob_ep : 0));
    return std::make_unique<Member>(oob, options);
  }

  static void on_ranks(unsigned ranks, const MemberOptions& options,
                       const std::function<void(Member&)>& body) {
    on_bare_processes(ranks, [&](const ucc_oob_coll_t& oob) { body(*join(oob, options)); });
  }
};

INSTANTIATE_TEST_SUITE_P(Routes, Ucp,
                         testing::Values(Route{"shared_memory", "sm", false},
                                         Route{"tcp_in_a_node", "tcp", false},
                                         Route{"tcp_between_nodes", "tcp", true}),
                         testing::PrintToStringParamName());

TEST_P(Ucp, EveryCollectiveMatchesTheReference) {
  for (const unsigned ranks : {2, 5}) {
    on_ranks(ranks, {}, [&](Member& member) {
      for (const Op op : all_collectives) {
        for (const std::size_t max_count : {10, 1000, 50'000}) {
          run_case(member, random_case(op, ranks, max_count, max_count), "ucp/");
        }
      }
    });
  }
}

TEST(UcpAlgorithms, EachMatchesTheReference) {
  for (const AlgorithmSet& lineup : all_algorithm_sets()) {
    const MemberOptions options{
        {{"TLS", "ucp"}, {"TL_UCP_TUNE", lineup.tune}, {"TL_UCP_EAGER_LIMIT", "100"}}};
    on_processes(3, options, [&](Member& member) {
      for (const Algorithm* algorithm : lineup.algorithms) {
        for (std::uint64_t seed = 0; seed < 3 * seed_count(); ++seed) {
          run_case(member, random_case(algorithm->op, 3, seed, 1000), choice_of(*algorithm, "ucp"));
        }
      }
    });
  }
}

TEST_P(Ucp, CarriesEveryLengthInOrderAcrossTheCounterWrap) {
  on_ranks(3, {{{"COUNTER_START", "4294967280"}}}, [](Member& member) {
    std::vector<Exchange> exchanges;
    for (const std::size_t bytes :
         {1UL, 60UL, 8 * kib, 8 * kib + 1, 128 * kib, 128 * kib + 1, 0UL}) {
      for (unsigned seed = 0; seed < 4; ++seed) {
        exchanges.emplace_back(member, bytes, seed);
      }
    }
    // Ranks start one after another, so that messages come both before and after their receives.
    for (unsigned step = 0; step < member.size(); ++step) {
      for (Exchange& exchange : exchanges) {
        step == member.rank() ? static_cast<void>(exchange.post()) : progress(member, 100);
      }
      oob_barrier(member.oob());
    }
    for (Exchange& exchange : exchanges) {
      EXPECT_EQ(exchange.finish(), UCC_OK);
      EXPECT_TRUE(exchange.is_right()) << exchange.dst.size() << " bytes";
    }
  });
}

// Each round's buffers have new pages, at addresses that an earlier round registered.
TEST_P(Ucp, ARegistrationDoesNotOutliveItsPages) {
  on_ranks(2, {}, [](Member& member) {
    mallopt(M_MMAP_THRESHOLD, 64 * kib);
    for (unsigned round = 0; round < 5; ++round) {
      Exchange exchange(member, 200 * kib, round);
      std::vector<void*> handles;
      // Whole buffers, parts of them, and none.
      const std::size_t bytes = std::array{400 * kib, 300 * kib, 0UL}[round % 3];
      for (std::uint8_t* buffer : {exchange.src.data(), exchange.dst.data()}) {
        ucc_mem_map_t range{buffer, bytes};
        const ucc_mem_map_params_t params{&range, 1};
        if (std::size_t size = 0; bytes != 0) {
          ASSERT_EQ(ucc_mem_map(member.context(), UCC_MEM_MAP_MODE_EXPORT, &params, &size,
                                &handles.emplace_back()),
                    UCC_OK);
        }
      }
      EXPECT_TRUE(exchange.succeeds()) << "round " << round;
      for (void*& handle : handles) {
        EXPECT_EQ(ucc_mem_unmap(&handle), UCC_OK);
      }
    }
  });
}

// Frees a failed call's source, and checks that nothing touches its destination from then on.
void expect_buffers_left_alone(Member& member, Exchange& failed) {
  failed.src = std::vector<std::uint8_t>();
  std::ranges::fill(failed.dst, 0);
  oob_barrier(member.oob());
  oob_barrier_with_progress(member);
  EXPECT_EQ(std::ranges::count(failed.dst, 0), failed.dst.size());
}

TEST_P(Ucp, ALatePeerWritesNothingAfterATimeoutAndOtherTeamsGoOn) {
  for (const std::size_t bytes : {8UL, 4 * mib}) {
    on_ranks(2, {{{"LOG_LEVEL", "fatal"}}}, [&](Member& member) {
      ucc_team_h doomed = make_second_team(member);
      Exchange exchange(member, bytes);
      oob_barrier(member.oob());
      if (member.rank() == 0) {
        exchange.post(doomed, 0.05);
        EXPECT_EQ(exchange.finish(), UCC_ERR_TIMED_OUT);
        expect_buffers_left_alone(member, exchange);
      } else {
        oob_barrier(member.oob());
        exchange.post(doomed, 20);
        // A short message had already left, and may be read before the timeout is reported.
        const ucc_status_t status = exchange.finish();
        EXPECT_TRUE(status == UCC_ERR_TIMED_OUT || (status == UCC_OK && bytes == 8)) << status;
        oob_barrier(member.oob());
      }
      EXPECT_TRUE(Exchange(member, mib).succeeds());
      ucc_team_destroy(doomed);
    });
  }
}

// With no peer timeout there is no progress thread, so a rank that makes no progress has halted.
const MemberOptions able_to_halt{
    {{"LOG_LEVEL", "fatal"}, {"TL_UCP_LINGER", "20ms"}, {"PEER_TIMEOUT", "inf"}}};

void rank_by_rank(const ucc_oob_coll_t& oob, const auto& action) {
  for (Rank rank = 0; rank < oob.n_oob_eps; ++rank) {
    oob_barrier(oob);
    if (rank == oob.oob_ep) {
      action();
    }
  }
}

// Posts an exchange that is too long to finish in a few progress calls, and makes those in
// lockstep.
Exchange start_in_lockstep(Member& member, unsigned steps, double timeout) {
  EXPECT_TRUE(Exchange(member, mib).succeeds());
  Exchange exchange(member, 24 * mib);
  // If both ranks ran at once, one call of UCX could stream the whole message.
  rank_by_rank(member.oob(), [&] { exchange.post(nullptr, timeout); });
  for (unsigned step = 0; step < steps; ++step) {
    rank_by_rank(member.oob(), [&] { progress(member, 1); });
  }
  oob_barrier(member.oob());
  return exchange;
}

// Once the handshake is over, RDMA can move the whole message between two steps.
bool may_finish_after(unsigned steps) {
  return steps > 0 && std::getenv("STRETTO_TEST_IN_VERBS_GUEST") != nullptr;
}

TEST_P(Ucp, APeerThatHaltsAtAnyPointWritesNothingAfterATimeout) {
  for (const unsigned steps : {0, 1, 3}) {
    on_ranks(2, able_to_halt, [&](Member& member) {
      Exchange exchange = start_in_lockstep(member, steps, member.rank() == 0 ? 0.05 : 1);
      if (member.rank() == 0) {
        const ucc_status_t status = exchange.finish();
        EXPECT_TRUE(status == UCC_ERR_TIMED_OUT ||
                    (may_finish_after(steps) && status == UCC_OK && exchange.is_right()))
            << status;
        expect_buffers_left_alone(member, exchange);
      } else {
        oob_barrier(member.oob());
        const ucc_status_t status = exchange.finish();
        EXPECT_TRUE(status != UCC_OK || exchange.is_right());
        oob_barrier(member.oob());
      }
    });
  }
}

TEST_P(Ucp, ASenderThatRunsAheadDoesNotFillItsPeersMemory) {
  for (const std::size_t count : {1, 2000}) {
    on_ranks(2, {}, [&](Member& member) {
      const int calls = count == 1 ? 40'000 : 4000;
      std::vector<int> values(count);
      const auto run_calls = [&](int first, int end) {
        for (int call = first; call < end; ++call) {
          std::ranges::fill(values, member.rank() == 0 ? call : -1);
          ASSERT_EQ(member.run(call_of(UCC_COLL_TYPE_BCAST, values)), UCC_OK);
          ASSERT_EQ(std::ranges::count(values, call), count);
        }
      };
      run_calls(0, 1);
      // Rank 1 takes in what comes until that has stopped, and only then makes its calls.
      const std::size_t before = mallinfo2().uordblks;
      for (std::size_t held = 0; member.rank() == 1 && held != mallinfo2().uordblks;) {
        held = mallinfo2().uordblks;
        for (const double until = now() + 0.1; now() < until;) {
          progress(member, 1000);
        }
      }
      EXPECT_LT(mallinfo2().uordblks, before + 6 * mib);
      run_calls(1, calls);

      // The credit has come back, so a short message again needs no receive in order to leave.
      ASSERT_EQ(member.run(barrier), UCC_OK);
      rank_by_rank(member.oob(), [&] { run_calls(calls, calls + 20); });
    });
  }
}

// With its peer halted, a rank fills the connection, and then gives up calls in every state.
TEST_P(Ucp, CancellingQueuedMessagesLeavesTheConnectionWhole) {
  on_ranks(2, able_to_halt, [](Member& member) {
    ucc_team_h doomed = make_second_team(member);
    ASSERT_TRUE(Exchange(member, mib).succeeds(doomed));
    Exchange exchange(member, 24 * mib);
    rank_by_rank(member.oob(), [&] { exchange.post(doomed); });
    for (int step = 0; step < 4; ++step) {
      rank_by_rank(member.oob(), [&] { progress(member, member.rank() == 0 ? 100 : 1); });
    }
    oob_barrier(member.oob());
    std::vector<Exchange> later(member.rank() == 0 ? 100 : 0, Exchange(member, 7 * kib));
    std::ranges::for_each(later, [&](Exchange& it) { it.post(doomed, 0.05); });
    std::ranges::for_each(later, [](Exchange& it) { EXPECT_EQ(it.finish(), UCC_ERR_TIMED_OUT); });
    later.clear();
    rank_by_rank(member.oob(), [&] {
      const ucc_status_t status = exchange.finish();
      EXPECT_TRUE(status == UCC_ERR_TIMED_OUT || (status == UCC_OK && exchange.is_right()));
    });
    for (const std::size_t bytes : {8UL, 7 * kib, mib}) {
      EXPECT_TRUE(Exchange(member, bytes).succeeds());
    }
    ucc_team_destroy(doomed);
  });
}

TEST_P(Ucp, ClosingInTheMiddleOfALongMessageIsQuiet) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    auto member = join(oob, able_to_halt);
    Exchange exchange = start_in_lockstep(*member, 2, 0.05);
    rank_by_rank(oob, [&] {
      EXPECT_TRUE(exchange.finish() != UCC_OK || (may_finish_after(2) && exchange.is_right()));
      EXPECT_EQ(output_of([&] { member.reset(); }), "");
    });
    oob_barrier(oob);
  });
}

TEST_P(Ucp, DifferentLengthsFailOnBothRanks) {
  for (const auto lengths : {std::array{8UL, 16UL}, {8UL, mib}, {mib, 2 * mib}}) {
    on_ranks(2, {{{"LOG_LEVEL", "fatal"}}}, [&](Member& member) {
      Exchange exchange(member, lengths[member.rank()]);
      exchange.post();
      EXPECT_EQ(exchange.finish(), UCC_ERR_INVALID_PARAM);
    });
  }
}

TEST_P(Ucp, ARankMayLeaveFirstInSilence) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    auto member = join(oob, {{{"TL_UCP_LINGER", "100ms"}}});
    ASSERT_TRUE(Exchange(*member, mib).succeeds());
    std::uint64_t word = oob.oob_ep == 0 ? 42 : 0;
    ucc_status_t status = UCC_INPROGRESS;
    const std::string output = output_of([&] {
      if (oob.oob_ep == 1) {
        oob_barrier(oob);
        progress(*member, 10'000);
      }
      status = member->run({.coll_type = UCC_COLL_TYPE_BCAST,
                            .src = {{&word, 1, UCC_DT_UINT64, UCC_MEMORY_TYPE_HOST}}});
      member.reset();
      if (oob.oob_ep == 0) {
        oob_barrier(oob);
      }
    });
    EXPECT_EQ(status, UCC_OK);
    EXPECT_EQ(word, 42);
    EXPECT_EQ(output, "");
  });
}

TEST_P(Ucp, ClosingAfterAPeerHasHaltedIsQuiet) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    auto member = join(oob, {{{"LOG_LEVEL", "fatal"}, {"TL_UCP_LINGER", "100ms"}}});
    ASSERT_TRUE(Exchange(*member, mib).succeeds());
    oob_barrier(oob);
    if (oob.oob_ep == 0) {
      // Enough to fill whatever lies between the two.
      std::vector<Exchange> exchanges(1500, Exchange(*member, 8 * kib));
      std::ranges::for_each(exchanges, [](Exchange& it) { it.post(nullptr, 0.1); });
      std::ranges::for_each(exchanges, [](Exchange& it) { EXPECT_NE(it.finish(), UCC_OK); });
      EXPECT_EQ(output_of([&] { member.reset(); }), "");
    }
    oob_barrier(oob);
    EXPECT_EQ(output_of([&] { member.reset(); }), "");
  });
}

TEST_P(Ucp, ADeadPeerFailsWhatWaitsForItAndIsNamed) {
  for (const std::size_t bytes : {8UL, 4 * mib}) {
    on_bare_processes(2, [&](const ucc_oob_coll_t& oob) {
      const auto joined = join(oob);
      const Member& member = *joined;
      ASSERT_EQ(member.run(barrier), UCC_OK);
      const pid_t second = pid_of_rank(oob, 1);
      if (member.rank() == 1) {
        _exit(0);
      }
      Exchange exchange(member, bytes);
      ucc_status_t status = UCC_OK;
      const std::string output = output_of([&] {
        exchange.post();
        status = exchange.finish();
      });
      EXPECT_EQ(status, UCC_ERR_IO_ERROR);
      EXPECT_THAT(output, HasSubstr(fmt::format("pid {})", second)));
    });
  }
}

// Starts a process that waits for a signal. `posix_spawn` runs no fork handlers, and `fork` no
// exec.
pid_t start_child(bool spawns) {
  pid_t child = 0;
  if (spawns) {
    const std::array<const char*, 3> words{"sleep", "60", nullptr};
    EXPECT_EQ(
        posix_spawnp(&child, words[0], nullptr, nullptr, const_cast<char**>(words.data()), environ),
        0);
  } else if (child = fork(); child == 0) {
    sleep(60);
    _exit(0);
  }
  return child;
}

TEST_P(Ucp, AChildProcessDoesNotHideItsParentsDeath) {
  for (const bool spawns : {false, true}) {
    for (const Rank victim : {0, 1}) {
      on_ranks(2, {{{"LOG_LEVEL", "fatal"}}}, [&](const Member& member) {
        ASSERT_TRUE(Exchange(member, 8).succeeds());
        const pid_t own_child = member.rank() == victim ? start_child(spawns) : 0;
        EXPECT_TRUE(Exchange(member, mib).succeeds());
        const std::vector children = launch::oob_gather(member.oob(), own_child);
        if (member.rank() == victim) {
          _exit(testing::Test::HasFailure() ? 1 : 0);
        }
        Exchange exchange(member, 8);
        exchange.post(nullptr, 20);
        EXPECT_EQ(exchange.finish(), UCC_ERR_IO_ERROR);
        ASSERT_FALSE(has_exited(children[victim]));
        kill(children[victim], SIGKILL);
      });
    }
  }
}

TEST_P(Ucp, ASendToAPeerThatWentAfterAFailureReportsThatFailure) {
  on_bare_processes(3, [&](const ucc_oob_coll_t& oob) {
    setenv("UCX_LOG_LEVEL", "fatal", 1);
    const auto member = join(oob, able_to_halt);
    ASSERT_TRUE(Exchange(*member, 8).succeeds());
    const pid_t second = pid_of_rank(oob, 1);
    // An unread message makes the kernel reset the connection, so that the next send fails.
    if (std::array<int, 1> value{}; member->rank() == 2) {
      ASSERT_EQ(member->run(between(2, 1, value)), UCC_OK);
    }
    oob_barrier(oob);
    if (member->rank() == 0) {
      stretto_team_abort(member->team(), "the cause");
      progress(*member, 100);
    }
    oob_barrier(oob);
    if (member->rank() == 1) {
      _exit(0);
    }
    await_exit(second);
    EXPECT_FALSE(Exchange(*member, 8).succeeds());
    EXPECT_THAT(failure_of(member->team()), HasSubstr("aborted it: the cause"));
  });
}

TEST(UcpSettings, ReachUcx) {
  for (const auto& setting : {std::pair{"UCC_NET_DEVICES", "absent0"}, {"UCC_UCX_TLS", "absent"}}) {
    on_bare_processes(2, [&](const ucc_oob_coll_t& oob) {
      setenv("UCX_TLS", "tcp", 1);
      setenv(setting.first, setting.second, 1);
      const std::string output =
          output_of([&] { EXPECT_THROW(Member(oob, {{{"TLS", "ucp"}}}), launch::StatusError); });
      EXPECT_THAT(output, HasSubstr(setting.second));
    });
  }
}

}  // namespace
}  // namespace stretto::test
