// Channels whose NIC reaches device memory, with stand-ins for both.
#include <gmock/gmock.h>

#include <thread>

#include "api/handles.h"
#include "base/clock.h"
#include "channels/model.h"
#include "channels/rig.h"
#include "proxy/channels.h"
#include "support/store.h"

namespace stretto::test {
namespace {

using testing::HasSubstr;
using GpuDirect = WithChannels;

constexpr std::size_t long_bytes = 100'000;

// The model's writes land only when the device is flushed, so a signal before that finds zeros.
TEST_P(GpuDirect, CarriesLongPutsInPlaceAndFlushesBeforeTheSignal) {
  use_nic(Nic::works);
  on_ranks(2, [](Rig& rig) {
    rig.open(2 * long_bytes, {.num_signals = 4});
    rig.exchange(1, 2, long_bytes, 6);
    EXPECT_GE(nic_counts().bytes_read, 6 * long_bytes);
    EXPECT_EQ(nic_counts().registrations, 2U);
  });
}

TEST_P(GpuDirect, GivesWayToStagingOnTheRankThatLacksIt) {
  for (const Nic nic : {Nic::cannot_register, Nic::has_no_rdma_path, Nic::works}) {
    use_nic(Nic::works);
    on_ranks(2, [nic](Rig& rig) {
      if (rig.rank() == 1) {
        use_nic(nic, /*orders_writes=*/nic != Nic::works);
      }
      rig.open(long_bytes, {.num_signals = 2});
      rig.exchange(1, 1, long_bytes, 6);
      EXPECT_EQ(nic_counts().bytes_read == 0, rig.rank() == 1);
    });
  }
}

Team& team_of(const Rig& rig) { return *rig.member().team()->team(); }

// A rank that opens channels as the library's own users do, to the ranks of the other node.
class InternalChannels : NonMovable {
 public:
  explicit InternalChannels(Rig& rig) : rig_(rig) {
    options.regions = {std::as_writable_bytes(std::span(source_)),
                       std::as_writable_bytes(std::span(target_))};
    options.remote_peers = {peer_};
    options.open_device = open_model_device;
  }

  ~InternalChannels() {
    const Context::Entered entered(team_of(rig_).context());
    channels.reset();
  }

  // Returns the error, if any.
  std::string open() {
    const Context::Entered entered(team_of(rig_).context());
    Steps opening = (channels ? *channels : channels.emplace(team_of(rig_))).open(options);
    try {
      while (!opening.advance()) {
        std::this_thread::yield();
      }
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }

  // Throws unless a short and a long put arrive from the peer.
  void exchange(const proxy::Channels& open, double seconds) {
    const device::Channel channel(open.handle(), peer_);
    std::ranges::fill(source_, ++exchanges_ + rig_.rank());
    channel.put({target_region, 0}, {source_region, 0}, 300);
    channel.signal(0, 0);  // It keeps the two puts apart.
    channel.put_with_signal({target_region, 300}, {source_region, 300}, long_bytes - 300);
    ucc_status_t status = UCC_INPROGRESS;
    for (const double end = now() + seconds; status == UCC_INPROGRESS && now() < end;) {
      std::this_thread::yield();
      status = channel.poll();
    }
    require(status == UCC_OK, "nothing came");
    require(std::ranges::count(target_, exchanges_ + peer_) == long_bytes, "the data was wrong");
  }

 private:
  Rig& rig_;
  Rank peer_ = (rig_.rank() + rig_.member().size() / 2) % rig_.member().size();
  std::vector<std::uint8_t> source_ = std::vector<std::uint8_t>(long_bytes);
  std::vector<std::uint8_t> target_ = std::vector<std::uint8_t>(long_bytes);
  std::uint8_t exchanges_ = 0;

 public:
  proxy::Options options;
  std::optional<proxy::Channels> channels;
};

TEST_P(GpuDirect, StagesNothingOnceItsTrialHasPassed) {
  use_nic(Nic::works);
  on_ranks(4, [](Rig& rig) {
    InternalChannels own(rig);
    own.options.needs_rdma = true;
    own.options.trial = [&](const proxy::Channels& channels) {
      own.exchange(channels, 60);
      return Steps();
    };
    ASSERT_EQ(own.open(), "");
    EXPECT_EQ(own.channels->counters().staged_bytes, 0U);
    EXPECT_EQ(nic_counts().bytes_read, long_bytes);
    rig.oob_barrier();

    // From now on the channels' errors fail the team.
    device::Channel(own.channels->handle(), rig.rank()).signal();
    EXPECT_TRUE(
        progress_until(rig.member(), [&] { return team_of(rig).failure() != nullptr; }, 60));
  });
}

TEST_P(GpuDirect, FailsOnAllRanksIfItDoesOnOneAndSparesTheTeam) {
  struct Case {
    Nic nic;  // Rank 1's.
    const char* words;
  };
  for (const Case bad : {Case{Nic::cannot_register, "cannot register"},
                         Case{Nic::has_no_rdma_path, "no zero-copy RDMA path to rank 3"},
                         Case{Nic::works, "cannot order"}, Case{Nic::corrupts, "data was wrong"},
                         Case{Nic::loses_payloads, "nothing came"},
                         Case{Nic::breaks_connections, "a protection error"}}) {
    SCOPED_TRACE(bad.words);
    use_nic(Nic::works);
    on_ranks(4, [&](Rig& rig) {
      if (rig.rank() == 1) {
        use_nic(bad.nic, /*orders_writes=*/bad.nic != Nic::works);
      }
      InternalChannels own(rig);
      own.options.needs_rdma = true;
      own.options.trial = [&](const proxy::Channels& channels) {
        own.exchange(channels, rig.rank() == 1 && bad.nic == Nic::loses_payloads ? 0.1 : 60);
        return Steps();
      };
      EXPECT_THAT(own.open(), HasSubstr(rig.rank() == 1 ? bad.words : "rank 1"));

      use_nic(Nic::absent);
      InternalChannels staged(rig);
      staged.options.topic = "staged";
      ASSERT_EQ(staged.open(), "");
      staged.exchange(*staged.channels, 60);
      EXPECT_EQ(rig.member().run({.coll_type = UCC_COLL_TYPE_BARRIER}), UCC_OK);
    });
  }
}

// Masks rank 1, opens without it, and takes it back. Returns the error of opening again.
std::string reopen_with_rank_1(Rig& rig, FolderStore& store, InternalChannels& own) {
  ucc_team_h team = rig.member().team();
  EXPECT_EQ(stretto_ep_enable_masking(team), UCC_OK);
  EXPECT_EQ(store.attach(team), UCC_OK);
  own.options.skips_masked = true;
  bool has_rank_1 = false;
  own.options.needs_rdma = true;
  own.options.trial = [&](const proxy::Channels& channels) {
    if (rig.rank() % 2 == 0 || (has_rank_1 && !team_of(rig).has_lost(1))) {
      own.exchange(channels, 60);
    }
    return Steps();
  };
  rig.oob_barrier();
  const stretto_channels_device_t* first = nullptr;
  if (rig.rank() != 1) {
    EXPECT_EQ(stretto_ep_mask_rank(team, 1), UCC_OK);
    EXPECT_EQ(own.open(), "");
    first = &own.channels->handle();
    // Nothing of this may be left afterwards, and rank 3's must be dropped.
    device::Channel(*first, rig.rank() ^ 2).signal();
    own.channels->stop();
  }
  EXPECT_EQ(stretto_ep_rejoin(team, 60, nullptr), UCC_OK);

  const Generation generation{
      .number = 1, .admitted = 1 << 1, .next_wait_seconds = [] { return 60; }};
  own.options.generation = &generation;
  has_rank_1 = true;
  std::string error = own.open();
  EXPECT_TRUE(first == nullptr || first == &own.channels->handle());
  return error;
}

TEST_P(GpuDirect, OpensAgainAtTheSameAddressesForARankThatComesBack) {
  use_nic(Nic::works);
  FolderStore store;
  on_ranks(4, [&](Rig& rig) {
    InternalChannels own(rig);
    ASSERT_EQ(reopen_with_rank_1(rig, store, own), "");
    EXPECT_THAT(team_of(rig).lost_ranks(), testing::IsEmpty());
    rig.oob_barrier();
    own.exchange(*own.channels, 60);
    rig.oob_barrier();
  });
}

TEST_P(GpuDirect, MasksOnlyARankThatComesBackWithoutIt) {
  for (const Nic nic : {Nic::cannot_register, Nic::corrupts}) {
    FolderStore store;
    on_ranks(4, [&](Rig& rig) {
      use_nic(rig.rank() == 1 ? nic : Nic::works);
      InternalChannels own(rig);
      const std::string error = reopen_with_rank_1(rig, store, own);
      EXPECT_EQ(error.empty(), rig.rank() != 1) << error;
      rig.oob_barrier();
      if (rig.rank() % 2 == 0) {
        EXPECT_THAT(team_of(rig).lost_ranks(), testing::ElementsAre(1));
        own.exchange(*own.channels, 60);
      }
      rig.oob_barrier();
    });
  }
}

INSTANTIATE_TEST_SUITE_P(, GpuDirect, testing::Values(Platform{Hardware::model, true}), name_of);

using ProxySleep = WithChannels;

TEST_P(ProxySleep, WaitsUntilNoCallIsOpenOrNewlyPosted) {
  on_ranks(2, [](Rig& rig) {
    constexpr double spin_seconds = 0.05;
    std::atomic<bool> is_in_use = true;
    std::atomic<unsigned> asked = 0;
    InternalChannels own(rig);
    own.options.spin_seconds = spin_seconds;
    own.options.is_in_use = [&] { return ++asked, is_in_use.load(); };
    ASSERT_EQ(own.open(), "");
    const auto sleeps = [&] { return own.channels->counters().sleeps; };
    ASSERT_TRUE(progress_until(rig.member(), [&] { return asked > 20; }, 60));
    EXPECT_EQ(sleeps(), 0U);

    is_in_use = false;
    ASSERT_TRUE(progress_until(rig.member(), [&] { return sleeps() != 0; }, 60));
    const double woken_at = now();
    own.channels->wake();
    const std::uint64_t before = sleeps();  // The sleep that it ends may not be counted yet.
    ASSERT_TRUE(progress_until(rig.member(), [&] { return sleeps() > before + 1; }, 60));
    EXPECT_GE(now() - woken_at, spin_seconds);
    rig.oob_barrier();
  });
}

INSTANTIATE_TEST_SUITE_P(, ProxySleep, testing::Values(Platform{Hardware::model, true}), name_of);

}  // namespace
}  // namespace stretto::test
