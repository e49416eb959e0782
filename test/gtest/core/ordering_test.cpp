// Which requests of different ranks are matched, under each ordering that a team can declare.
#include "faults/forced.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

using testing::HasSubstr;

enum class Swap : std::uint8_t { inits, posts, both };

struct Sums {
  ucc_status_t status = UCC_OK;
  std::array<int, 2> values{1, 100};
  bool operator==(const Sums&) const = default;
};

constexpr Sums right{UCC_OK, {2, 200}};
constexpr Sums refused{UCC_ERR_INVALID_PARAM, {1, 100}};

// Two sums of one shape, which rank 1 makes or posts in the other order.
Sums sums_with(const Member& member, std::optional<ucc_post_ordering_t> ordering, Swap swap,
               std::uint64_t flags, bool tagged = false) {
  ucc_team_params_t params = all_ranks_with_id(2, 1);
  params.mask |= ordering ? std::uint64_t{UCC_TEAM_PARAM_FIELD_ORDERING} : 0;
  params.ordering = ordering.value_or(UCC_COLLECTIVE_POST_ORDERED);
  ucc_team_h team = member.make_team(params);
  oob_barrier(member.oob());

  Sums sums;
  std::array<ucc_coll_req_h, 2> requests{};
  const Rank init_shift = swap != Swap::posts ? member.rank() : 0;
  const Rank post_shift = swap != Swap::inits ? member.rank() : 0;
  for (const Rank index : {init_shift, 1 - init_shift}) {
    ucc_coll_args_t args = sum_in_place({&sums.values[index], 1}, flags);
    args.mask |= tagged ? std::uint64_t{UCC_COLL_ARGS_FIELD_TAG} : 0;
    args.tag = index;
    log_of([&] { sums.status = ucc_collective_init(&args, &requests[index], team); });
  }
  if (sums.status == UCC_OK) {
    EXPECT_EQ(ucc_collective_post(requests[post_shift]), UCC_OK);
    EXPECT_EQ(ucc_collective_post(requests[1 - post_shift]), UCC_OK);
    for (ucc_coll_req_h request : requests) {
      sums.status = std::min(sums.status, member.wait(request));
      ucc_collective_finalize(request);
    }
  }
  ucc_team_destroy(team);
  return sums;
}

constexpr std::uint64_t persistent = UCC_COLL_ARGS_FLAG_PERSISTENT;
const Settings quiet_settings{{"TLS", "shm"}, {"LOG_LEVEL", "fatal"}};

TEST(Ordering, RequestsMatchByWhatTheTeamPromises) {
  on_processes(2, {quiet_settings}, [](Member& member) {
    for (const std::uint64_t flags : {std::uint64_t{0}, persistent}) {
      SCOPED_TRACE(flags);
      EXPECT_EQ(sums_with(member, UCC_COLLECTIVE_POST_ORDERED, Swap::inits, flags), right);
      EXPECT_EQ(sums_with(member, UCC_COLLECTIVE_INIT_UNORDERED, Swap::inits, flags), right);
      EXPECT_EQ(sums_with(member, UCC_COLLECTIVE_INIT_ORDERED, Swap::posts, flags), right);
      EXPECT_EQ(sums_with(member, UCC_COLLECTIVE_POST_UNORDERED, Swap::posts, flags), right);
      EXPECT_EQ(sums_with(member, UCC_COLLECTIVE_INIT_AND_POST_UNORDERED, Swap::both, flags),
                refused);
      EXPECT_THAT(stretto_last_error(), HasSubstr("needs a tag"));
      for (unsigned ordering = 0; ordering <= UCC_COLLECTIVE_INIT_AND_POST_UNORDERED; ++ordering) {
        EXPECT_EQ(sums_with(member, ucc_post_ordering_t(ordering), Swap::both, flags, true), right);
      }
    }
    EXPECT_EQ(sums_with(member, UCC_COLLECTIVE_INIT_AND_POST_ORDERED, Swap::posts, persistent),
              refused);
    EXPECT_EQ(sums_with(member, std::nullopt, Swap::posts, persistent), refused);
  });
}

// Each rank posts each request three times, whenever it likes, and so may be runs ahead of another.
void run_in_any_order(Job& job, const Case& usual, std::string_view choice,
                      std::optional<ucc_post_ordering_t> ordering = UCC_COLLECTIVE_INIT_ORDERED) {
  const TeamHandles team = job.make_team(all_ranks(job.size()), ordering);
  std::deque<CheckedCalls> requests;
  std::vector<std::pair<CheckedCall*, unsigned>> open;
  for (Case test = usual; test.seed < usual.seed + 3; ++test.seed) {
    test.runs = 3;
    for (CheckedCall& checked_call : requests.emplace_back(test, team, choice)) {
      open.emplace_back(&checked_call, test.runs);
    }
  }
  Random random(hash_of(choice));
  job.progress_until([&] {
    auto& chosen = open[random.below(open.size())];
    auto& [checked_call, runs_left] = chosen;
    if (checked_call->status() == UCC_INPROGRESS) {
      return false;
    }
    if (checked_call->status() != UCC_OPERATION_INITIALIZED) {
      checked_call->verify();
    }
    if (runs_left-- > 0) {
      launch::check(checked_call->post(), "posting");
    } else {
      std::swap(chosen, open.back());
      open.pop_back();
    }
    return open.empty();
  });
  job.require_quiet();
}

TEST(Ordering, EveryAlgorithmMatchesByInit) {
  for_each_algorithm([](const Forced& forced) {
    Job job(forced.options);
    run_in_any_order(job, forced.small_case(), forced.choice);
  });
}

TEST(Ordering, OpenMpiStartsPersistentRequestsInAnyOrder) {
  Job job({.size = 3, .prefix = "OMPI"});
  run_in_any_order(job, {.size = 3, .count = 5}, "test/", std::nullopt);
}

TEST(Ordering, ActiveSetsAndCheckedCallsMatchByInit) {
  Job job({.size = 4, .settings = {{"CHECK", "y"}}});
  run_in_any_order(job, {.size = 4, .count = 5}, "test/");
  run_in_any_order(job, {.size = 2, .count = 5, .active_set = ActiveSet{3, -2}}, "test/");
}

TEST(Ordering, ARefusedInitTakesNoNumber) {
  on_processes(2, {quiet_settings}, [](Member& member) {
    ucc_team_params_t params = all_ranks_with_id(2, 1);
    params.mask |= UCC_TEAM_PARAM_FIELD_ORDERING;
    params.ordering = UCC_COLLECTIVE_INIT_ORDERED;
    ucc_team_h team = member.make_team(params);
    int value = 1;
    ucc_coll_args_t elsewhere = sum_in_place({&value, 1});
    elsewhere.dst.info.mem_type = UCC_MEMORY_TYPE_ROCM;
    if (member.rank() == 1) {
      EXPECT_EQ(member.run(elsewhere, team), UCC_ERR_NOT_SUPPORTED);
    }
    EXPECT_EQ(member.run(sum_in_place({&value, 1}), team), UCC_OK);
    EXPECT_EQ(value, 2);
    ucc_team_destroy(team);
  });
}

}  // namespace
}  // namespace stretto::test
