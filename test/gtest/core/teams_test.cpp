// The ways to make a team, and how its ranks come to agree.
#include <dirent.h>
#include <malloc.h>
#include <stretto/request.h>

#include <future>

#include "component/team.h"
#include "faults/outcomes.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

using launch::StatusError;
using testing::AllOf;
using testing::ElementsAreArray;
using testing::HasSubstr;

const MemberOptions shm_and_self{{{"TLS", "shm,self"}}};

// Each member's `value`, in team order.
std::vector<int> roll_call(const Member& member, ucc_team_h team, int value) {
  ucc_team_attr_t attr{.mask = UCC_TEAM_ATTR_FIELD_SIZE};
  EXPECT_EQ(ucc_team_get_attr(team, &attr), UCC_OK);
  std::vector<int> values(attr.size, -1);
  EXPECT_EQ(member.run(call_of(UCC_COLL_TYPE_ALLGATHER, {&value, 1}, values), team), UCC_OK);
  return values;
}

ucc_team_h post_team(ucc_context_h context, const ucc_team_params_t& params) {
  ucc_team_h team = nullptr;
  EXPECT_EQ(ucc_team_create_post(&context, 1, &params, &team), UCC_OK);
  return team;
}

ucc_status_t wait_for_team(ucc_team_h team) {
  ucc_status_t status = UCC_INPROGRESS;
  while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS) {
  }
  return status;
}

TEST(Teams, EveryKindOfMapOrdersTheRanks) {
  on_processes(4, shm_and_self, [](Member& member) {
    std::array<std::uint32_t, 3> narrow{3, 0, 2};
    std::array<std::uint64_t, 3> wide{2, 1, 3};
    const auto mapped = [](ucc_ep_map_t map) {
      return ucc_team_params_t{.mask = UCC_TEAM_PARAM_FIELD_EP_MAP, .ep_map = map};
    };
    const auto rotate = [](std::uint64_t rank, void*) { return (rank + 1) % 4; };
    const std::pair<ucc_team_params_t, std::vector<int>> teams[] = {
        {mapped({.type = UCC_EP_MAP_STRIDED, .ep_num = 2, .strided = {3, -2}}), {3, 1}},
        {mapped({.type = UCC_EP_MAP_STRIDED, .ep_num = 1, .strided = {2, 1}}), {2}},
        {mapped({.type = UCC_EP_MAP_ARRAY, .ep_num = 3, .array = {narrow.data(), 4}}), {3, 0, 2}},
        {mapped({.type = UCC_EP_MAP_ARRAY, .ep_num = 3, .array = {wide.data(), 8}}), {2, 1, 3}},
        {mapped({.type = UCC_EP_MAP_CB, .ep_num = 4, .cb = {rotate, nullptr}}), {1, 2, 3, 0}},
        {{.mask = UCC_TEAM_PARAM_FIELD_EP_LIST | UCC_TEAM_PARAM_FIELD_TEAM_SIZE,
          .ep_list = wide.data(),
          .team_size = 2},
         {2, 1}},
    };
    for (const auto& [params, ranks] : teams) {
      if (std::count(ranks.begin(), ranks.end(), member.rank()) == 1) {
        ucc_team_h team = member.make_team(params);
        EXPECT_EQ(roll_call(member, team, member.rank()), ranks);
        EXPECT_EQ(ucc_team_destroy(team), UCC_OK);
      }
    }
  });
}

TEST(Teams, ABadMapIsRefusedWithItsCause) {
  on_processes(2, shm_and_self, [](Member& member) {
    const std::uint64_t own = member.rank();
    const std::pair<ucc_ep_map_t, std::string_view> mistakes[] = {
        {{.type = UCC_EP_MAP_FULL, .ep_num = 3}, "the context knows 2"},
        {{.type = UCC_EP_MAP_STRIDED, .ep_num = 2, .strided = {own, 0}}, "twice"},
        {{.type = UCC_EP_MAP_STRIDED, .ep_num = 2, .strided = {own, 5}}, "the context has 2 ranks"},
        {{.type = UCC_EP_MAP_STRIDED, .ep_num = 1, .strided = {1 - own, 1}}, "not a member"},
        {{.type = UCC_EP_MAP_ARRAY, .ep_num = 2}, "4 or 8 bytes"},
    };
    for (const auto& mistake : mistakes) {
      const ucc_team_params_t params{.mask = UCC_TEAM_PARAM_FIELD_EP_MAP, .ep_map = mistake.first};
      EXPECT_THAT(log_of([&] { EXPECT_THROW(member.make_team(params), StatusError); }),
                  HasSubstr(mistake.second));
    }
  });
}

// As in PyTorch, where the first group's context serves later groups.
TEST(Teams, AnOobBringsRanksThatTheContextNeverSaw) {
  on_bare_processes(3, [](const ucc_oob_coll_t& everyone) {
    const ucc_oob_coll_t alone{.allgather =
                                   [](void* mine, void* all, size_t bytes, void*, void**) {
                                     std::memcpy(all, mine, bytes);
                                     return UCC_OK;
                                   },
                               .req_test = [](void*) { return UCC_OK; },
                               .req_free = [](void*) { return UCC_OK; },
                               .n_oob_eps = 1};
    const Member member(alone, {.thread_mode = UCC_THREAD_MULTIPLE});
    for (int repeat = 0; repeat < 2; ++repeat) {
      ucc_team_h team = member.make_team({.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = everyone});
      EXPECT_THAT(roll_call(member, team, everyone.oob_ep), ElementsAreArray({0, 1, 2}));
      EXPECT_EQ(ucc_team_destroy(team), UCC_OK);
    }
  });
}

TEST(Teams, AParentSplitsByLabel) {
  on_processes(4, shm_and_self, [](Member& member) {
    const bool included = member.rank() != 1;
    ucc_team_h team = nullptr;
    ASSERT_EQ(ucc_team_create_from_parent(100 - member.rank(), included, member.team(), &team),
              UCC_OK);
    ASSERT_EQ(wait_for_team(team), UCC_OK);
    ucc_team_attr_t attr{.mask = UCC_TEAM_ATTR_FIELD_EP | UCC_TEAM_ATTR_FIELD_EPS};
    if (included) {
      EXPECT_THAT(roll_call(member, team, member.rank()), ElementsAreArray({3, 2, 0}));
      ASSERT_EQ(ucc_team_get_attr(team, &attr), UCC_OK);
      EXPECT_EQ(attr.ep, 100 - member.rank());
      EXPECT_EQ(attr.eps[1], 98U);
    } else {
      EXPECT_THAT(log_of([&] { ucc_team_get_attr(team, &attr); }),
                  HasSubstr("does not include this rank"));
    }
    EXPECT_EQ(ucc_team_destroy(team), UCC_OK);
  });
}

// Team `place` must hold what every rank gave to its own team `place`.
void expect_teams_match(const Member& member, std::span<const ucc_team_h> teams) {
  for (std::size_t place = 0; place < teams.size(); ++place) {
    EXPECT_THAT(roll_call(member, teams[place], place), testing::Each(place));
    EXPECT_EQ(ucc_team_destroy(teams[place]), UCC_OK);
  }
}

// As in Open MPI with threads: each process forms one team at a time, in its own order.
TEST(Teams, EqualIdsMatchInAnyOrder) {
  on_processes(11, {{{"TLS", "shm"}}, UCC_THREAD_MULTIPLE}, [](Member& member) {
    for (int reuse = 0; reuse < 3; ++reuse) {
      std::array<ucc_team_h, 3> teams{};
      for (unsigned step = 0; step < teams.size(); ++step) {
        const unsigned place = (step + member.rank()) % teams.size();
        teams[place] = member.make_team(all_ranks_with_id(member.size(), 7 + place));
      }
      expect_teams_match(member, teams);
    }
  });
}

TEST(Teams, ThoseThatFormAtOnceAreToldApart) {
  // For each rank, the teams in the order that it posts them, and their ids.
  using Posts = std::array<std::pair<unsigned, std::uint64_t>, 3>;
  const std::pair<const char*, std::array<Posts, 3>> plans[] = {
      {"0", {{{{{0, 3}, {1, 4}, {2, 5}}}, {{{0, 4}, {1, 5}, {2, 6}}}, {{{0, 2}, {1, 3}, {2, 4}}}}}},
      {"auto",
       {{{{{0, 3}, {1, 4}, {2, 5}}}, {{{2, 5}, {1, 4}, {0, 3}}}, {{{1, 4}, {2, 5}, {0, 3}}}}}},
      {"0", {{{{{0, 3}, {1, 4}, {2, 5}}}, {{{0, 5}, {1, 4}, {2, 3}}}, {{{0, 3}, {1, 4}, {2, 5}}}}}},
      {"auto",
       {{{{{0, 3}, {1, 3}, {2, 5}}}, {{{2, 5}, {0, 3}, {1, 3}}}, {{{0, 3}, {2, 5}, {1, 3}}}}}},
  };
  for (const auto& plan : plans) {
    const MemberOptions options{
        {{"TLS", "shm"}, {"TEAM_ID_PATIENCE", plan.first}, {"LOG_LEVEL", "error"}}};
    on_processes(3, options, [&](Member& member) {
      for (int reuse = 0; reuse < 3; ++reuse) {
        std::array<ucc_team_h, 3> teams{};
        for (const auto& [place, id] : plan.second[member.rank()]) {
          teams[place] = post_team(member.context(), all_ranks_with_id(3, id));
        }
        for (unsigned step = 0; step < teams.size(); ++step) {
          ASSERT_EQ(wait_for_team(teams[(step + member.rank()) % teams.size()]), UCC_OK);
        }
        expect_teams_match(member, teams);
      }
    });
  }
}

TEST(Teams, OneNeverTakesTheLeadersTeamOfAnotherId) {
  on_processes(2, shm_and_self, [](Member& member) {
    std::array<ucc_team_h, 2> teams{};
    const unsigned first = member.rank();
    teams[first] = post_team(member.context(), all_ranks_with_id(2, 11 + first));
    // This follows the leader's announcement, so rank 1 has heard of a team that it has not begun.
    ASSERT_EQ(member.run(barrier), UCC_OK);
    for (int poll = 0; poll < 100 && member.rank() == 1; ++poll) {
      ASSERT_EQ(ucc_team_create_test(teams[first]), UCC_INPROGRESS);
    }
    ASSERT_EQ(member.run(barrier), UCC_OK);
    teams[1 - first] = post_team(member.context(), all_ranks_with_id(2, 12 - first));
    for (ucc_team_h team : teams) {
      ASSERT_EQ(wait_for_team(team), UCC_OK);
    }
    expect_teams_match(member, teams);
  });
}

TEST(Teams, IdsThatNeverMatchGiveAnErrorOnAllRanks) {
  const MemberOptions options{
      {{"TLS", "shm"}, {"TEAM_ID_PATIENCE", "10ms"}, {"LOG_LEVEL", "fatal"}}};
  on_processes(3, options, [](Member& member) {
    ucc_team_h team = post_team(member.context(), all_ranks_with_id(3, member.rank() == 2 ? 8 : 7));
    const ucc_status_t formed = wait_for_team(team);
    if (member.rank() == 2) {
      EXPECT_EQ(formed, UCC_ERR_INVALID_PARAM);
    } else if (formed == UCC_OK) {
      EXPECT_EQ(member.run(barrier, team), UCC_ERR_INVALID_PARAM);
      EXPECT_THAT(failure_of(team), AllOf(HasSubstr("id 8 on rank 2 ("), HasSubstr("with id 7")));
    }
    EXPECT_EQ(ucc_team_destroy(team), UCC_OK);
    EXPECT_EQ(member.run(barrier), UCC_OK);
  });
}

TEST(Teams, ThoseWithoutIdsFailIfThreadsMakeThemAtOnce) {
  const MemberOptions options{{{"TLS", "shm"}, {"LOG_LEVEL", "fatal"}}, UCC_THREAD_MULTIPLE};
  on_processes(2, options, [](Member& member) {
    const ucc_team_params_t no_id{.mask = UCC_TEAM_PARAM_FIELD_EP_MAP,
                                  .ep_map = {.type = UCC_EP_MAP_FULL, .ep_num = 2}};
    const auto post_two = [&](const ucc_team_params_t& params, bool from_threads) {
      const auto post = [&] { return post_team(member.context(), params); };
      ucc_team_h first = post();
      return std::array{first, from_threads ? std::async(std::launch::async, post).get() : post()};
    };
    for (const unsigned threaded_rank : {0, 1}) {
      for (ucc_team_h team : post_two(no_id, member.rank() == threaded_rank)) {
        const ucc_status_t formed = wait_for_team(team);
        if (member.rank() == threaded_rank) {
          EXPECT_EQ(formed, UCC_ERR_INVALID_PARAM);
        } else if (formed == UCC_OK) {
          EXPECT_EQ(member.run(barrier, team), UCC_ERR_INVALID_PARAM);
          EXPECT_THAT(failure_of(team), HasSubstr("Give each team an id"));
        }
        EXPECT_EQ(ucc_team_destroy(team), UCC_OK);
      }
    }
    for (const auto& teams : {post_two(no_id, false), post_two(all_ranks_with_id(2, 7), true)}) {
      for (ucc_team_h team : teams) {
        ASSERT_EQ(wait_for_team(team), UCC_OK);
      }
      expect_teams_match(member, teams);
    }
  });
}

TEST(Agreement, OrderingsThatMatchDifferentlyFailTheTeamEverywhere) {
  on_processes(3, {{{"TLS", "shm"}, {"LOG_LEVEL", "fatal"}}}, [](Member& member) {
    const auto declaring = [&](ucc_team_params_t params, ucc_post_ordering_t odd) {
      params.mask |= UCC_TEAM_PARAM_FIELD_ORDERING;
      params.ordering = member.rank() == 2 ? odd : UCC_COLLECTIVE_POST_ORDERED;
      return post_team(member.context(), params);
    };
    const ucc_team_params_t with_oob{.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = member.oob()};
    ucc_team_h team = declaring(with_oob, UCC_COLLECTIVE_INIT_ORDERED);
    EXPECT_THAT(log_of([&] { EXPECT_EQ(wait_for_team(team), UCC_ERR_INVALID_PARAM); }),
                HasSubstr("declare orderings"));
    ucc_team_destroy(team);

    team = declaring(all_ranks_with_id(3, 1), UCC_COLLECTIVE_INIT_ORDERED);
    const ucc_status_t formed = wait_for_team(team);
    if (member.rank() == 2) {
      EXPECT_EQ(formed, UCC_ERR_INVALID_PARAM);
    } else if (formed == UCC_OK) {
      EXPECT_EQ(member.run(barrier, team), UCC_ERR_INVALID_PARAM);
      EXPECT_THAT(failure_of(team), HasSubstr("declare orderings"));
    }
    ucc_team_destroy(team);

    team = declaring(all_ranks_with_id(3, 2), UCC_COLLECTIVE_INIT_AND_POST_ORDERED);
    ASSERT_EQ(wait_for_team(team), UCC_OK);
    expect_teams_match(member, {&team, 1});
  });
}

TEST(Teams, CreationGivesUpOnARankThatNeverComes) {
  on_processes(2, {{{"TLS", "shm"}}}, [](Member& world) {
    ASSERT_EQ(world.run(call_of(UCC_COLL_TYPE_BARRIER)), UCC_OK);
    const Member member(world.oob(), {{{"TLS", "shm"}, {"SETUP_TIMEOUT", "2s"}}});
    if (member.rank() == 1) {
      ucc_team_h team = post_team(member.context(), all_ranks_with_id(2, 1));
      EXPECT_THAT(log_of([&] { EXPECT_EQ(wait_for_team(team), UCC_ERR_TIMED_OUT); }),
                  HasSubstr("UCC_SETUP_TIMEOUT"));
      EXPECT_EQ(ucc_team_destroy(team), UCC_OK);
    }
    EXPECT_EQ(world.run(call_of(UCC_COLL_TYPE_BARRIER)), UCC_OK);
  });
}

TEST(Agreement, DifferentRulesFailCreationEverywhere) {
  on_bare_processes(3, [](const ucc_oob_coll_t& oob) {
    const MemberOptions options{
        {{"TLS", "shm"}, {"TL_SHM_TUNE", oob.oob_ep == 2 ? "allreduce:@ring" : ""}}};
    EXPECT_THAT(log_of([&] { EXPECT_THROW(Member(oob, options), StatusError); }),
                AllOf(HasSubstr("differ in a TUNE rule"), HasSubstr("rank 2 (")));
  });
}

TEST(Agreement, NodesWithNoNetworkFailCreationEverywhere) {
  on_bare_processes(3, [](const ucc_oob_coll_t& oob) {
    const MemberOptions options{{{"TLS", "shm"}, {"NODE_MAP", "a,a,b"}}};
    EXPECT_THAT(log_of([&] { EXPECT_THROW(Member(oob, options), StatusError); }),
                HasSubstr("on 2 node(s)"));
  });
}

// A transport that outscores every other at barriers, unless one step of its set-up fails.
class FailingTransport : public Transport {
 public:
  explicit FailingTransport(std::string_view failing_step) : failing_step_(failing_step) {}

  std::string_view name() const override { return "fragile"; }
  std::uint32_t score() const override { return 1000; }
  std::vector<const Algorithm*> algorithms() const override { return {&barrier}; }
  std::unique_ptr<TransportContext> open(Context& /*context*/,
                                         const Logger& /*log*/) const override {
    take_step("open");
    return std::make_unique<FragileContext>(*this);
  }

 private:
  static constexpr Algorithm barrier{Op::barrier, "none", ""};

  struct IdleTask : Task {
    using Task::Task;
    Steps run() override { return {}; }
  };

  struct FragileTeam : TransportTeam {
    FragileTeam(const FailingTransport& owner, Team& team) : owner(owner), team(team) {}
    bool needs_preparing() const override { return true; }
    Steps prepare() override {
      owner.take_step("prepare");
      co_return;
    }
    bool supports(const Algorithm& /*algorithm*/, const Call& call) const override {
      return !call.persistent;
    }
    std::unique_ptr<Task> make_task(const Algorithm& /*algorithm*/, Call& call) override {
      return std::make_unique<IdleTask>(team, call);
    }
    const FailingTransport& owner;
    Team& team;
  };

  struct FragileContext : TransportContext {
    explicit FragileContext(const FailingTransport& owner) : owner(owner) {}
    void meet(const Peer& /*peer*/) override { owner.take_step("meet"); }
    std::unique_ptr<TransportTeam> join(Team& team) override {
      return std::make_unique<FragileTeam>(owner, team);
    }
    const FailingTransport& owner;
  };

  void take_step(std::string_view step) const {
    require(step != failing_step_, "{} was made to fail", step);
  }

  std::string_view failing_step_;
};

std::string transport_of_barrier(const Member& member, std::uint64_t flags) {
  ucc_coll_req_h request = start(call_of(UCC_COLL_TYPE_BARRIER, {}, {}, flags), member.team());
  std::string transport(launch::choice_of(request).transport);
  EXPECT_EQ(member.wait(request), UCC_OK);
  ucc_collective_finalize(request);
  return transport;
}

TEST(Agreement, OneRanksFailureDropsATransportEverywhere) {
  for (const std::string_view step : {"nothing", "UCC_TLS", "open", "meet", "prepare"}) {
    on_bare_processes(3, [&](const ucc_oob_coll_t& oob) {
      const std::string_view own_step = oob.oob_ep == 1 ? step : "nothing";
      register_component(*new FailingTransport(own_step));
      const Member member(
          oob, {{{"TLS", own_step == "UCC_TLS" ? "shm" : "shm,fragile"}, {"LOG_LEVEL", "error"}}});
      EXPECT_EQ(transport_of_barrier(member, 0), step == "nothing" ? "fragile" : "shm") << step;
      // A call that the best transport declines falls to the next.
      EXPECT_EQ(transport_of_barrier(member, UCC_COLL_ARGS_FLAG_PERSISTENT), "shm");
    });
  }
}

std::size_t open_descriptors() {
  DIR* folder = opendir("/proc/self/fd");
  std::size_t count = 0;
  while (readdir(folder) != nullptr) {
    ++count;
  }
  closedir(folder);
  return count;
}

TEST(Teams, ThoseOfADestroyedContextCanOnlyBeDestroyed) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    const std::size_t descriptors = open_descriptors();
    std::optional<Member> member(std::in_place, oob, shm_and_self);
    ucc_context_h context = member->context();
    ucc_team_h left = member->make_team(all_ranks_with_id(2, 1));
    ucc_coll_args_t args = call_of(UCC_COLL_TYPE_BARRIER, {}, {}, UCC_COLL_ARGS_FLAG_PERSISTENT);
    ucc_coll_req_h request = nullptr;
    ASSERT_EQ(ucc_collective_init(&args, &request, left), UCC_OK);
    const auto expect_refusal = [](std::string_view cause, const auto& call) {
      EXPECT_THAT(log_of([&] { EXPECT_EQ(call(), UCC_ERR_INVALID_PARAM); }), HasSubstr(cause));
    };
    if (oob.oob_ep == 0) {
      ASSERT_EQ(ucc_collective_post(request), UCC_OK);
      expect_refusal("still in progress", [&] { return ucc_context_destroy(context); });
    }
    oob_barrier(oob);
    if (oob.oob_ep == 1) {
      ASSERT_EQ(ucc_collective_post(request), UCC_OK);
    }
    ASSERT_EQ(member->wait(request), UCC_OK);
    oob_barrier(oob);
    member.reset();

    constexpr std::string_view gone = "context has been destroyed";
    ucc_coll_req_h another = nullptr;
    expect_refusal(gone, [&] { return ucc_context_progress(context); });
    expect_refusal(gone, [&] { return ucc_context_destroy(context); });
    expect_refusal(gone, [&] { return ucc_team_create_test(left); });
    expect_refusal(gone, [&] { return ucc_collective_init(&args, &another, left); });
    expect_refusal(gone, [&] {
      ucc_collective_post(request);
      return ucc_collective_test(request);
    });
    EXPECT_EQ(ucc_team_destroy(left), UCC_OK);
    EXPECT_GT(open_descriptors(), descriptors);
    EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
    EXPECT_EQ(open_descriptors(), descriptors);
  });
}

TEST(Teams, TenThousandCyclesLeakNothing) {
  on_processes(2, {}, [](Member& member) {
    const auto cycle = [&](int count) {
      for (int id = 0; id < count; ++id) {
        ucc_team_h team = member.make_team(all_ranks_with_id(2, id % 3));
        ASSERT_THAT(roll_call(member, team, id), testing::Each(id));
        ASSERT_EQ(ucc_team_destroy(team), UCC_OK);
      }
    };
    cycle(600);  // Enough to fill the list of destroyed handles.
    const std::size_t descriptors = open_descriptors();
    const std::size_t heap_bytes = mallinfo2().uordblks;
    cycle(10'000);
    EXPECT_EQ(open_descriptors(), descriptors);
    // The pool may grow by a few blocks. The smallest leak per team would be 320,000 bytes.
    EXPECT_LT(mallinfo2().uordblks, heap_bytes + 16 * kib);
  });
}

}  // namespace
}  // namespace stretto::test
