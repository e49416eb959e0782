#include <gmock/gmock.h>
#include <stretto/ep.h>
#include <stretto/faults.h>
#include <unistd.h>

#include "channels/model.h"
#include "channels/rig.h"

namespace stretto::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using Channels = WithChannels;

TEST_P(Channels, TwoWay) {
  struct Grid {
    std::uint32_t blocks, block_threads;
  };
  const std::vector<Grid> grids =
      on_gpu() ? std::vector<Grid>{{1, 1}, {2, 1}, {3, 33}, {4, 64}, {4, 128}, {16, 32}}
               : std::vector<Grid>{{1, 1}, {3, 4}};
  on_ranks(2, [&](Rig& rig) {
    constexpr std::size_t slice_bytes = 601;
    for (const std::uint32_t depth : {1, 128, 512}) {
      for (const auto [blocks, block_threads] : grids) {
        SCOPED_TRACE(testing::Message() << blocks << " x " << block_threads << ", depth " << depth);
        const std::uint32_t threads = blocks * block_threads;
        rig.open(threads * slice_bytes,
                 {.num_signals = 2 * threads, .fifo_depth = depth, .staging_bytes = 4 * mib});
        rig.exchange(blocks, block_threads, slice_bytes, 6);
        const stretto_channels_counters_t counters = rig.counters();
        EXPECT_GE(counters.commands, 12 * threads);
        EXPECT_EQ(counters.copied_bytes == 0, GetParam().across_nodes);
        EXPECT_EQ(counters.sent_bytes != 0, GetParam().across_nodes);
        rig.oob_barrier();
      }
    }
  });
}

// A RoCE port at the usual MTU has such segments, which hold fewer operations than a full header.
TEST_P(Channels, TwoWayInSmallSegments) {
  if (!GetParam().across_nodes) {
    GTEST_SKIP() << "only a network has segments";
  }
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    setenv("UCX_TLS", "tcp,self", 1);
    setenv("UCX_TCP_TX_SEG_SIZE", oob.oob_ep == 0 ? "1k" : "512", 1);
    Member member(oob, options_for(2));
    Rig rig(member, GetParam());
    constexpr std::uint64_t puts = 2000;
    constexpr std::size_t bytes = 50;
    constexpr std::size_t long_bytes = 20'000;
    const Rank peer = rig.rank() ^ 1;
    rig.open(bytes + long_bytes);
    rig.fill_source(0, 0, bytes + long_bytes);
    ASSERT_EQ(
        rig.run({{Step::put, peer, long_bytes, bytes, bytes},
                 {.verb = Step::put_with_signal, .peer = peer, .amount = bytes, .times = puts},
                 {.verb = Step::wait, .peer = peer, .times = puts}}),
        UCC_OK);
    rig.expect_target(peer, 0, 0, bytes + long_bytes, 0);
    rig.oob_barrier();
  });
}

// A signal that overtook its data would show here, where each put is many messages.
TEST_P(Channels, TwoWayWithLongSlices) {
  on_ranks(2, [](Rig& rig) {
    constexpr std::size_t slice_bytes = 150'001;
    for (const std::size_t staging_bytes : {128 * kib, 2 * mib}) {
      rig.open(4 * slice_bytes, {.num_signals = 8, .staging_bytes = staging_bytes});
      rig.exchange(2, 2, slice_bytes, 6);
      rig.oob_barrier();
    }
  });
}

TEST_P(Channels, PositionsWrapAt2To64) {
  MemberOptions options = options_for(2);
  options.settings.back().second = std::to_string(unlimited - 9);
  on_processes(2, options, [](Member& member) {
    Rig rig(member, GetParam());
    rig.open(kib, {.num_signals = 8, .fifo_depth = 2});
    rig.exchange(2, 2, 100, 6);
    rig.oob_barrier();
  });
}

TEST_P(Channels, LongTransfersAreCounted) {
  on_ranks(2, [](Rig& rig) {
    constexpr std::size_t bytes = 9 * mib + 13;
    const Rank peer = rig.rank() ^ 1;
    rig.open(2 * bytes + 16);
    rig.fill_source(0, 0, bytes + 8);
    ASSERT_EQ(rig.run({{Step::put_with_signal, peer, bytes, 3, 1},
                       {Step::wait, peer},
                       {Step::get, peer, bytes, 5, bytes + 8},
                       {Step::flush, peer}}),
              UCC_OK);
    rig.expect_target(peer, 0, bytes + 8, bytes, 5);
    rig.expect_target(peer, 0, 1, bytes, 3);
    rig.expect_zeros(0, 1);
    rig.expect_zeros(bytes + 1, 7);
    rig.expect_zeros(2 * bytes + 8, 8);
    rig.oob_barrier();
    const stretto_channels_counters_t counters = rig.counters();
    const double network_bytes = GetParam().across_nodes ? 2 * bytes : 0;
    EXPECT_NEAR(counters.sent_bytes, network_bytes, network_bytes / 1000);
    EXPECT_NEAR(counters.received_bytes, network_bytes, network_bytes / 1000);
    EXPECT_EQ(counters.copied_bytes, 2 * bytes - network_bytes);
    // The network takes host memory where it lies.
    EXPECT_NEAR(counters.staged_bytes, GetParam().hardware == Hardware::cpu ? 0 : 2 * network_bytes,
                64);
  });
}

// On a GPU such a copy can wait behind the kernel that waits for it.
TEST_P(Channels, SplitNoTransferIntoACopyOfOneByte) {
  if (GetParam() != Platform{Hardware::model, true}) {
    GTEST_SKIP() << "only the network splits transfers, and only the model counts copies";
  }
  on_ranks(2, [](Rig& rig) {
    constexpr std::size_t staging_buffer_bytes = 4 * kib;
    const Rank peer = rig.rank() ^ 1;
    for (const std::size_t bytes : {staging_buffer_bytes + 1, staging_buffer_bytes + 2,
                                    3 * staging_buffer_bytes + 1, std::size_t{1}}) {
      rig.open(2 * bytes, {.staging_bytes = 32 * staging_buffer_bytes});
      rig.fill_source(0, 0, bytes);
      rig.oob_barrier();
      ASSERT_EQ(rig.run({{Step::put_with_signal, peer, bytes, 0, 0},
                         {Step::wait, peer},
                         {Step::get, peer, bytes, 0, bytes},
                         {Step::flush, peer}}),
                UCC_OK);
      rig.expect_target(peer, 0, 0, bytes, 0);
      rig.expect_target(peer, 0, bytes, bytes, 0);
      rig.oob_barrier();
      EXPECT_EQ(copies_of_one_byte() != 0, bytes == 1) << bytes;
    }
  });
}

TEST_P(Channels, OffsetsPass4GiB) {
  on_ranks(2, [](Rig& rig) {
    constexpr std::uint64_t far = (std::uint64_t{1} << 32) + 77;
    constexpr std::size_t bytes = 40'000;
    const Rank peer = rig.rank() ^ 1;
    rig.open(far + 2 * bytes, {}, !GetParam().across_nodes);
    rig.fill_source(0, far, bytes);
    ASSERT_EQ(rig.run({{Step::put_with_signal, peer, bytes, far, far},
                       {Step::wait, peer},
                       {Step::get, peer, bytes, far, far + bytes},
                       {Step::flush, peer}}),
              UCC_OK);
    rig.expect_target(peer, 0, far, bytes, far);
    rig.expect_target(peer, 0, far + bytes, bytes, far);
  });
}

// Rank 3's regions are not the library's, so even its own node reaches it through the network.
TEST_P(Channels, EveryRankReachesEveryRank) {
  const bool has_network = GetParam().across_nodes;
  on_ranks(4, [&](Rig& rig) {
    constexpr std::size_t bytes = 50'000;
    rig.open(4 * bytes, {}, rig.rank() != 3 || !has_network);
    rig.fill_source(0, 0, 4 * bytes);
    std::vector<Step> steps;
    for (const Step::Verb verb : {Step::put_with_signal, Step::wait, Step::flush}) {
      for (Rank peer = 0; peer < 4; ++peer) {
        steps.push_back(
            {verb, peer, verb == Step::wait ? 1 : bytes, peer * bytes, rig.rank() * bytes});
      }
    }
    ASSERT_EQ(rig.run(steps), UCC_OK);
    for (Rank peer = 0; peer < 4; ++peer) {
      rig.expect_target(peer, 0, peer * bytes, bytes, rig.rank() * bytes);
    }
  });
}

TEST_P(Channels, SignalsAddUpAndAreConsumedOnce) {
  on_ranks(2, [](Rig& rig) {
    constexpr std::uint64_t many = 20'000;
    constexpr std::uint64_t huge = std::uint64_t{1} << 40;
    const Rank peer = rig.rank() ^ 1;
    rig.open(kib, {.num_signals = 2});
    EXPECT_EQ(rig.run({{Step::poll, peer}}), UCC_INPROGRESS);
    rig.oob_barrier();
    ASSERT_EQ(rig.run({{.verb = Step::signal, .peer = peer, .times = many},
                       {.verb = Step::put_with_signal, .peer = peer, .amount = 0},
                       {.verb = Step::signal, .peer = peer, .amount = huge, .index = 1},
                       {.verb = Step::poll_to_end, .peer = peer, .amount = huge, .index = 1}}),
              UCC_OK);
    EXPECT_EQ(rig.run({{Step::poll, peer, many + 2}}), UCC_INPROGRESS);
    EXPECT_EQ(rig.run({{Step::poll, peer, many}, {Step::wait, peer}}), UCC_OK);
    EXPECT_EQ(rig.run({{Step::poll, peer}}), UCC_INPROGRESS);
  });
}

// Gets pile up faster than they are answered, so the FIFO has to hold the pusher back.
TEST_P(Channels, FloodsAreHeldBack) {
  on_ranks(2, [](Rig& rig) {
    const Rank peer = rig.rank() ^ 1;
    rig.open(kib, {.fifo_depth = 128});
    rig.fill_source(0, 0, 200);
    rig.oob_barrier();
    ASSERT_EQ(rig.run({{.verb = Step::get, .peer = peer, .amount = 100, .times = 10'000},
                       {Step::put_with_signal, peer, 100, 100, 100, 0, target_region, 10'000},
                       {Step::flush, peer},
                       {Step::wait, peer, 10'000}}),
              UCC_OK);
    rig.expect_target(peer, 0, 0, 200, 0);
    EXPECT_EQ(rig.counters().commands, 20'001U);
  });
}

TEST_P(Channels, IdleProxySleepsAndWakes) {
  on_ranks(2, [](Rig& rig) {
    rig.open(kib, {.num_signals = 2});
    for (int tries = 0; tries < 6000 && rig.counters().sleeps < 100; ++tries) {
      usleep(10'000);
    }
    EXPECT_GE(rig.counters().sleeps, 100U);
    rig.exchange(1, 1, 100, 3);
  });
}

TEST_P(Channels, DestroyDeliversWhatWasPushed) {
  on_ranks(2, [](Rig& rig) {
    constexpr std::size_t bytes = 300'000;
    rig.open(bytes);
    if (rig.rank() == 0) {
      rig.fill_source(0, 0, bytes);
      EXPECT_EQ(rig.run({{Step::put_with_signal, 1, bytes}}), UCC_OK);
      rig.close();
    }
    rig.oob_barrier();
    if (rig.rank() == 1) {
      EXPECT_THAT(rig.failure(0, UCC_ERR_IO_ERROR),
                  AllOf(HasSubstr("rank 0"), HasSubstr("has ended its channels")));
      EXPECT_EQ(rig.run({{Step::wait, 0}}), UCC_OK);
      rig.expect_target(0, 0, 0, bytes, 0);
      EXPECT_EQ(rig.run({{Step::wait, 0}}), UCC_ERR_IO_ERROR);
      EXPECT_EQ(rig.run({{Step::put, 0, bytes}, {Step::flush, 0}}), UCC_ERR_IO_ERROR);
    }
    rig.oob_barrier();
    if (rig.rank() == 0) {
      rig.expect_zeros(0, bytes);
    }
    EXPECT_EQ(rig.member().run({.coll_type = UCC_COLL_TYPE_BARRIER}), UCC_OK);
  });
}

TEST_P(Channels, TimeoutNamesThePeerAndEndsItsWaits) {
  on_ranks(2, [](Rig& rig) {
    rig.open(kib, {.timeout_seconds = rig.rank() == 0 ? 0.1 : 60});
    const ucc_status_t status = rig.run({{Step::wait, rig.rank() ^ 1}});
    if (rig.rank() == 0) {
      EXPECT_EQ(status, UCC_ERR_TIMED_OUT);
      EXPECT_THAT(rig.failure(1, status), HasSubstr("waited 0.1 s for a signal from rank 1"));
      EXPECT_EQ(stretto_team_status(rig.member().team(), nullptr), UCC_ERR_TIMED_OUT);
    } else {
      EXPECT_LT(status, 0);
      EXPECT_THAT(rig.failure(0, status), HasSubstr("rank 0"));
    }
  });
}

TEST_P(Channels, AbortEndsWaitsAndPushes) {
  on_ranks(2, [](Rig& rig) {
    rig.open(kib, {.fifo_depth = 4});
    rig.oob_barrier();
    if (rig.rank() == 0) {
      usleep(50'000);
      stretto_team_abort(rig.member().team(), "enough");
    }
    // Rank 1 waits for itself, so only the team can tell it.
    EXPECT_EQ(rig.run({{Step::wait, 1}}), UCC_ERR_NO_MESSAGE);
    EXPECT_THAT(rig.failure(1, UCC_ERR_NO_MESSAGE), HasSubstr("enough"));
    EXPECT_EQ(rig.run({{.verb = Step::signal, .peer = 1, .times = 100}}), UCC_ERR_NO_MESSAGE);
    EXPECT_EQ(rig.run({{Step::poll, 1}}), UCC_ERR_NO_MESSAGE);
  });
}

TEST_P(Channels, DeadPeerEndsWaits) {
  if (GetParam().by_gets && std::getenv("STRETTO_TEST_IN_VERBS_GUEST") == nullptr) {
    GTEST_SKIP() << "it needs test/verbs/run: UCX 1.13 emulates a get over TCP, and can abort if "
                    "the reader dies. Outside tests only EFA uses gets";
  }
  const auto body = [](const ucc_oob_coll_t& oob) {
    Member member(oob, options_for(2));
    Rig rig(member, GetParam());
    rig.open(8 * mib);
    const Rank peer = rig.rank() ^ 1;
    if (rig.rank() == 1) {
      // It dies amid transfers in both directions, with no kernel running.
      EXPECT_EQ(rig.run({{Step::wait, 0}, {Step::put, 0, 8 * mib, 0, 0, 0, target_region, 20}}),
                UCC_OK);
      _exit(testing::Test::HasFailure() ? 1 : 0);
    }
    EXPECT_EQ(rig.run({{Step::signal, peer},
                       {Step::put, peer, 8 * mib, 0, 0, 0, target_region, 20},
                       {Step::wait, peer}}),
              UCC_ERR_IO_ERROR);
    EXPECT_THAT(rig.failure(peer, UCC_ERR_IO_ERROR), HasSubstr("rank 1"));
  };
  on_bare_processes(2, body, {.stop_on_failure = false});
}

TEST_P(Channels, ExitClosesOpenChannels) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    Member member(oob, options_for(2));
    Rig rig(member, GetParam());
    rig.open(kib);
    if (rig.rank() == 1) {
      exempt_ucx_leaks();
      std::exit(rig.run({{Step::signal, 0}}) == UCC_OK ? 0 : 1);
    }
    EXPECT_EQ(rig.run({{Step::wait, 1}}), UCC_OK);
    EXPECT_EQ(rig.run({{Step::wait, 1}}), UCC_ERR_IO_ERROR);
    EXPECT_THAT(rig.failure(1, UCC_ERR_IO_ERROR), HasSubstr("has ended its channels"));
  });
}

TEST_P(Channels, MaskedPeerEndsOnlyItsChannel) {
  on_ranks(4, [](Rig& rig) {
    ASSERT_EQ(stretto_ep_enable_masking(rig.member().team()), UCC_OK);
    rig.open(kib, {.num_signals = 2});
    rig.oob_barrier();
    if (rig.rank() == 0) {
      EXPECT_EQ(stretto_ep_mask_rank(rig.member().team(), 3), UCC_OK);
    }
    EXPECT_LT(rig.run({{Step::wait, 3}}), 0);
    if (rig.rank() != 3) {
      EXPECT_EQ(rig.run({{Step::signal, (rig.rank() + 1) % 3}, {Step::wait, (rig.rank() + 2) % 3}}),
                UCC_OK);
    }
  });
}

TEST_P(Channels, BadCommandsFailTheChannelsAndMoveNothing) {
  struct Case {
    Step step;
    const char* words;
  };
  const std::vector<Case> cases = {
      {{Step::put, 1, 25, 0, 1000}, "a put of 25 bytes at offset 1000 leaves region 1 of rank 1"},
      {{Step::get, 1, 1, unlimited, 0}, "leaves region 0 of rank 1"},
      {{Step::put_with_signal, 1, unlimited, 2, 0}, "leaves region 0 of rank 0"},
      {{.verb = Step::put, .peer = 1, .to_region = 257}, "but there are only 2"},
      {{.verb = Step::wait, .peer = 1, .index = 1}, "used signal 1, but num_signals is 1"},
      {{Step::wait, 1, unlimited}, "an amount of 2^62 or more"},
      {{Step::flush, 2}, "a channel to rank 2, but the team has 2 ranks"}};
  for (const Case& bad : std::span(cases).first(GetParam() == Platform{} ? cases.size() : 1)) {
    on_ranks(2, [&](Rig& rig) {
      rig.open(kib);
      rig.fill_source(0, 0, kib);
      if (rig.rank() == 0) {
        EXPECT_EQ(rig.run({bad.step, {Step::flush, 1}}), UCC_ERR_INVALID_PARAM);
        EXPECT_THAT(rig.failure(1, UCC_ERR_INVALID_PARAM), HasSubstr(bad.words));
      } else {
        EXPECT_LT(rig.run({{Step::wait, 0}}), 0);
      }
      rig.expect_zeros(0, kib);
    });
  }
}

TEST_P(Channels, CreationFailsOnAllRanksOrNone) {
  struct Case {
    stretto_channels_params_t params;  // Rank 1's.
    const char* words;
  };
  static constexpr std::array<stretto_channel_region_t, 2> null_regions{{{nullptr, 8}}};
  const std::vector<Case> cases = {{{.struct_size = 8}, "struct_size is 8"},
                                   {{.num_regions = 65}, "num_regions is 65"},
                                   {{.num_regions = 1}, "num_regions is 2 on rank 0"},
                                   {{.regions = null_regions.data()}, "region 0 is NULL"},
                                   {{.num_signals = 2}, "num_signals is 1 on rank 0"},
                                   {{.num_signals = 4097}, "the most is 4096"},
                                   {{.fifo_depth = 100}, "power of two"},
                                   {{.timeout_seconds = -1}, "must be positive"},
                                   {{.staging_bytes = 5}, "from 128 KiB"}};
  on_ranks(2, [&](Rig& rig) {
    for (const Case& bad : cases) {
      EXPECT_EQ(rig.try_open(kib, rig.rank() == 1 ? bad.params : stretto_channels_params_t{}),
                UCC_ERR_INVALID_PARAM);
      EXPECT_THAT(stretto_last_error(), HasSubstr(rig.rank() == 1 ? bad.words : "rank 1"));
    }
    rig.open(kib, {.num_signals = 2});
    rig.exchange(1, 1, 100, 3);
  });
}

INSTANTIATE_TEST_SUITE_P(
    , Channels,
    testing::Values(Platform{Hardware::cpu, false}, Platform{Hardware::cpu, true},
                    Platform{Hardware::cpu, true, /*by_gets=*/true},
                    Platform{Hardware::model, false}, Platform{Hardware::model, true},
                    Platform{Hardware::gpu, false}, Platform{Hardware::gpu, true}),
    name_of);

}  // namespace
}  // namespace stretto::test
