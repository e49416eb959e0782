// What taking ranks back adds between nodes: a store, which may fail and cannot see processes die.
#include <stretto/faults.h>

#include "ep/server.h"

namespace stretto::test {
namespace {

class RejoiningWithAStore : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_UCX(); }

  void on_servers(const std::function<void(Server&, const std::function<void()>& meet)>& body) {
    on_bare_processes(Server::ranks, [&](const ucc_oob_coll_t& oob) {
      Server server("hier", store_, oob.oob_ep, &oob);
      const auto meet = [&] { launch::oob_barrier(oob); };
      server.step(1, 0);
      meet();
      body(server, meet);
      meet();
    });
  }

  // Another process takes the place of rank 2, whose old one lives on. Then `meanwhile` runs on all
  // the old ones, and the team takes the new one in.
  void replace_a_live_rank(const std::function<void(Server&)>& meanwhile) {
    on_servers([&](Server& server, const auto& meet) {
      std::optional<Server> successor;
      if (server.rank() == 2) {
        successor.emplace("hier", store_, 2, nullptr, /*node=*/0).replace(server.id());
      }
      meanwhile(server);
      meet();
      Server& serving = successor ? *successor : server;
      EXPECT_EQ(serving.rejoin(), 1U << 2);
      serving.step(3, 0);
      meet();
    });
  }

  FolderStore store_;
};

TEST_F(RejoiningWithAStore, BadArgumentsAreRefused) {
  on_processes(2, {{{"NODE_MAP", "0,1"}}}, [&](Member& member) {
    ucc_team_h team = member.team();
    stretto_ep_unique_id_t id{};
    expect_error(store_.attach(team), UCC_ERR_INVALID_PARAM, "stretto_ep_enable_masking first");
    ASSERT_EQ(stretto_ep_enable_masking(team), UCC_OK);
    expect_error(stretto_ep_get_unique_id(team, &id), UCC_ERR_NOT_SUPPORTED, "needs a store");
    expect_error(stretto_ep_admit(team, 1, nullptr), UCC_ERR_NOT_SUPPORTED, "needs a store");
    expect_error(stretto_ep_set_store(team, nullptr, nullptr), UCC_ERR_INVALID_PARAM, "is NULL");
    store_.calls_left = 1;
    expect_error(store_.attach(team), UCC_ERR_IO_ERROR, "the store's compare_set");
    store_.calls_left = 100;
    ASSERT_EQ(store_.attach(team), UCC_OK);
    expect_error(store_.attach(team), UCC_ERR_INVALID_PARAM, "has a store already");

    ASSERT_EQ(stretto_ep_get_unique_id(team, &id), UCC_OK);
    ucc_team_h made = nullptr;
    expect_error(stretto_ep_replace_rank(member.context(), &id, 0, &made), UCC_ERR_INVALID_PARAM,
                 "has a store");
    FolderStore empty;
    expect_error(empty.replace(member.context(), id, 0, made), UCC_ERR_INVALID_PARAM,
                 "does not have that team");
    oob_barrier_with_progress(member);
  });
}

TEST_F(RejoiningWithAStore, AdmittingNobodyTakesOneRequest) {
  on_servers([this](Server& server, const auto& /*meet*/) {
    store_.calls_left = 20;
    for (int call = 0; call < 20; ++call) {
      EXPECT_EQ(server.admit(), 0);
    }
    expect_error(stretto_ep_admit(server.team(), 1, nullptr), UCC_ERR_IO_ERROR, "the store's");
    server.step(2, 0);
  });
}

TEST_F(RejoiningWithAStore, AReplacedProcessIsShutOutAlthoughItLives) {
  replace_a_live_rank([](Server& server) {
    if (server.rank() == 2) {
      expect_error(stretto_ep_rejoin(server.team(), 100, nullptr), UCC_ERR_IO_ERROR,
                   "another process has taken the place of rank 2");
    }
  });
}

TEST_F(RejoiningWithAStore, TheOthersGoOnWithoutAReplacedProcessThatStopsServing) {
  replace_a_live_rank([](Server& server) {
    if (server.rank() == 2) {
      expect_error(stretto_ep_admit(server.team(), 1, nullptr), UCC_ERR_IO_ERROR,
                   "another process has taken the place of rank 2");
    } else {
      server.step(2, 1U << 2);
    }
  });
}

TEST_F(RejoiningWithAStore, ARankThatLosesTheStoreWhileItWaitsIsMaskedAndComesBack) {
  on_servers([this](Server& server, const auto& meet) {
    if (server.rank() == 1) {
      store_.calls_left = 0;
      expect_error(stretto_ep_rejoin(server.team(), 100, nullptr), UCC_ERR_IO_ERROR, "the store's");
      store_.calls_left = 1'000'000;
    } else {
      server.step(2, 1U << 1);
    }
    meet();
    EXPECT_EQ(server.rejoin(), 1U << 1);
    server.step(3, 0);
  });
}

TEST_F(RejoiningWithAStore, ServesMoreThan64Ranks) {
  const auto size = static_cast<Rank>(asked_for("STRETTO_TEST_EP_RANKS", 66));
  on_processes(size, {{{"TLS", "shm"}}}, [&](Member& member) {
    ASSERT_EQ(stretto_ep_enable_masking(member.team()), UCC_OK);
    ASSERT_EQ(store_.attach(member.team()), UCC_OK);
    member.oob_barrier();
    if (member.rank() == 0) {
      EXPECT_EQ(stretto_ep_mask_rank(member.team(), size - 1), UCC_OK);
    }
    std::vector<std::int32_t> flags(size);
    ASSERT_EQ(stretto_ep_rejoin(member.team(), 100, flags.data()), UCC_OK);
    EXPECT_EQ(std::ranges::find(flags, 1) - flags.begin(), size - 1);
    EXPECT_EQ(stretto_ep_masked_ranks(member.team(), flags.data()), UCC_OK);
    EXPECT_EQ(std::ranges::count(flags, 0), size);
    oob_barrier_with_progress(member);
  });
}

}  // namespace
}  // namespace stretto::test
