// A call that some ranks refuse, and teams whose calls the host cannot count.
#include <stretto/ep.h>
#include <stretto/matmul.h>

#include "api/handles.h"
#include "base/clock.h"
#include "faults/outcomes.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

using testing::ContainsRegex;
using testing::Each;
using testing::HasSubstr;

const MemberOptions silent{{{"LOG_LEVEL", "fatal"}}};

void refuse(ucc_coll_args_t args, ucc_team_h team, ucc_status_t status = UCC_ERR_INVALID_PARAM) {
  ucc_coll_req_h request = nullptr;
  log_of([&] { EXPECT_EQ(ucc_collective_init(&args, &request, team), status); });
}

ucc_coll_args_t without_buffer(ucc_coll_args_t args) {
  args.src.info.buffer = args.dst.info.buffer = nullptr;
  return args;
}

ucc_coll_args_t unsupported(ucc_coll_args_t args) {
  args.dst.info.mem_type = UCC_MEMORY_TYPE_ROCM;
  return args;
}

ucc_coll_args_t tagged(ucc_coll_args_t args) {
  args.mask |= UCC_COLL_ARGS_FIELD_TAG;
  args.tag = 5;
  return args;
}

// As if rank 0 had captured a call that a GPU runs alone, and which the others have yet to post.
void capture_on_first_rank(ucc_team_h handle) {
  CoreTeam& team = *handle->team();
  if (team.rank() == 0) {
    const Context::Entered entered(team.context());
    team.note_capture(Call{});
    ++team.order().counters.of(0).call;
  }
}

// Each case has a team of its own, and they run side by side, since each takes seconds.
class Cases : NonMovable {
 public:
  explicit Cases(const Member& member) : member_(member) {}
  ~Cases() { std::ranges::for_each(teams_, ucc_team_destroy); }

  ucc_team_h new_team(std::optional<ucc_post_ordering_t> ordering = {}) {
    ucc_team_params_t params = all_ranks_with_id(member_.size(), teams_.size() + 1);
    params.mask |= ordering ? std::uint64_t{UCC_TEAM_PARAM_FIELD_ORDERING} : 0;
    params.ordering = ordering.value_or(UCC_COLLECTIVE_POST_ORDERED);
    return teams_.emplace_back(member_.make_team(params));
  }
  std::span<int> value() { return {&values_.emplace_back(1), 1}; }
  ucc_coll_args_t sum() { return sum_in_place(value()); }

  void expect_failure(ucc_coll_req_h request, ucc_status_t status, std::string cause) {
    open_.push_back({request, status, std::move(cause)});
  }
  void await_failures() {
    for (const auto& [request, status, cause] : open_) {
      EXPECT_EQ(member_.wait(request), status) << cause;
      EXPECT_THAT(stretto_request_error(request), ContainsRegex(cause));
      ucc_collective_finalize(request);
    }
  }

 private:
  struct Expected {
    ucc_coll_req_h request;
    ucc_status_t status;
    std::string cause;
  };

  const Member& member_;
  std::vector<ucc_team_h> teams_;
  std::deque<int> values_;
  std::vector<Expected> open_;
};

// Rank 1 makes no call after its refusals.
TEST(LoneRefusal, FailsTheRanksThatWaitInTheCall) {
  on_processes(3, silent, [](const Member& member) {
    Cases cases(member);
    std::vector<std::function<void()>> runs;
    const auto add = [&](ucc_team_h team, ucc_coll_args_t args, const std::string& cause,
                         const std::function<void(ucc_team_h)>& refusal = nullptr) {
      runs.emplace_back([=, &cases, &member] {
        if (member.rank() != 1) {
          cases.expect_failure(start(args, team), UCC_ERR_INVALID_PARAM,
                               "rank 1 .* refused a call that rank . .* waits in: .*" + cause);
        } else if (refusal) {
          log_of([&] { refusal(team); });
        } else {
          refuse(without_buffer(args), team);
        }
      });
      return team;
    };
    add(cases.new_team(), cases.sum(), "NULL");
    add(cases.new_team(), tagged(cases.sum()), "NULL");
    add(cases.new_team(UCC_COLLECTIVE_INIT_ORDERED), cases.sum(), "NULL");
    capture_on_first_rank(add(cases.new_team(), cases.sum(), "NULL"));
    refuse(without_buffer(cases.sum()), add(cases.new_team(), cases.sum(), "NULL"));
    add(cases.new_team(), barrier, "a layer's reason", [](ucc_team_h team) {
      stretto_team_note_refusal(team, nullptr, UCC_ERR_INVALID_PARAM, "a layer's reason");
    });
    add(cases.new_team(), barrier, "args is NULL", [](ucc_team_h team) {
      stretto_ep_handle_h handle = nullptr;
      ucc_coll_req_h request = nullptr;
      stretto_ep_plan_init(nullptr, &handle, &request, team);
    });
    add(cases.new_team(), barrier, "args is NULL", [](ucc_team_h team) {
      ucc_coll_req_h request = nullptr;
      stretto_matmul_reduce_scatter_init(nullptr, &request, team);
    });
    // An open message does not make an earlier refusal pass for this one.
    ucc_team_h busy = add(cases.new_team(), cases.sum(), "NULL");
    if (member.rank() != 1) {
      const ucc_coll_args_t message = between(1, member.rank(), cases.value());
      cases.expect_failure(start(message, busy), UCC_ERR_INVALID_PARAM, "rank 1 .* refused");
    }
    refuse(without_buffer(cases.sum()), busy);
    EXPECT_EQ(member.run(barrier, busy), UCC_OK);
    // The root only sends in the refused call, and waits in the next.
    ucc_team_h spreading = cases.new_team();
    const ucc_coll_args_t bcast = call_of(UCC_COLL_TYPE_BCAST, cases.value());
    add(spreading, barrier, "NULL",
        [&](ucc_team_h team) { member.run(without_buffer(bcast), team); });
    ucc_team_h pair = cases.new_team();
    oob_barrier(member.oob());

    EXPECT_TRUE(member.rank() == 1 || member.run(bcast, spreading) == UCC_OK);
    for (const auto& run : runs) {
      run();
    }
    if (const ucc_coll_args_t message = between(1, 2, cases.value()); member.rank() == 1) {
      refuse(without_buffer(message), pair);
    } else if (member.rank() == 2) {
      cases.expect_failure(start(message, pair), UCC_ERR_INVALID_PARAM, "rank 1 .* refused");
    }
    cases.await_failures();
    oob_barrier(member.oob());
  });
}

// Rank 1 makes progress, as an MPI's own algorithm does, and is slow to go on.
TEST(LoneRefusal, DiffersFromOneThatAllShareOrThatIsRetried) {
  on_processes(3, silent, [](const Member& member) {
    Cases cases(member);
    const bool is_slow = member.rank() == 1;
    ucc_team_h alone = cases.new_team();
    ucc_team_h shared = cases.new_team();
    ucc_team_h captured = cases.new_team();
    ucc_team_h retried = cases.new_team();
    ucc_team_h among_others = cases.new_team();
    ucc_team_h not_reached = cases.new_team();
    const std::array intact{shared, captured, retried, among_others, not_reached};
    const auto refuse_sum = [&](ucc_team_h team) {
      refuse(unsupported(cases.sum()), team, UCC_ERR_NOT_SUPPORTED);
    };
    capture_on_first_rank(captured);
    refuse_sum(shared);
    refuse_sum(captured);
    if (is_slow) {
      refuse_sum(retried);
      ucc_coll_args_t pair = between(1, 2, cases.value());
      pair.src.info.mem_type = UCC_MEMORY_TYPE_ROCM;
      refuse(pair, among_others, UCC_ERR_NOT_SUPPORTED);
    }

    std::array<int, intact.size()> sums{1, 1, 1, 1, 1};
    std::array<ucc_coll_req_h, intact.size()> requests{};
    const auto init = [&](std::size_t index) {
      ucc_coll_args_t args = sum_in_place({&sums[index], 1});
      EXPECT_EQ(ucc_collective_init(&args, &requests[index], intact[index]), UCC_OK);
    };
    init(2);
    init(4);
    if (is_slow) {
      refuse_sum(not_reached);
      // By the time that this one is found, the others have asked about the earlier ones too.
      for (const double later = now() + 0.5; now() < later; usleep(1000)) {
        ucc_context_progress(member.context());
      }
      refuse_sum(alone);
      for (; failure_of(alone).empty(); usleep(1000)) {
        ucc_context_progress(member.context());
      }
    }
    for (const std::size_t index : {0, 1, 3}) {
      init(index);
    }
    std::ranges::for_each(requests, ucc_collective_post);
    refuse_sum(shared);  // The latest refusal is then not the one that rank 1 answers with.
    if (!is_slow) {
      cases.expect_failure(start(cases.sum(), alone), UCC_ERR_NOT_SUPPORTED,
                           "rank 1 .* refused .*: no transport");
    }
    cases.await_failures();
    for (ucc_coll_req_h request : requests) {
      EXPECT_EQ(member.wait(request), UCC_OK) << stretto_request_error(request);
      ucc_collective_finalize(request);
    }
    if (!is_slow) {
      refuse_sum(not_reached);
    }
    EXPECT_THAT(sums, Each(3));
    oob_barrier(member.oob());
  });
}

TEST(LoneRefusal, UnderOpenMpiTheNextCallIsNoRetry) {
  MemberOptions options{{{"LOG_LEVEL", "fatal"}, {"EXIT_ON_FAILURE", "n"}}};
  options.prefix = "OMPI";
  on_processes(2, options, [](const Member& member) {
    Cases cases(member);
    refuse(unsupported(cases.sum()), member.team(), UCC_ERR_NOT_SUPPORTED);
    EXPECT_EQ(member.run(cases.sum()), UCC_OK);
    if (member.rank() == 1) {
      refuse(unsupported(cases.sum()), member.team(), UCC_ERR_NOT_SUPPORTED);
    }
    EXPECT_EQ(member.run(cases.sum()), UCC_ERR_INVALID_PARAM);
  });
}

TEST(AfterACapture, HostCallsThatDifferOrAreNeverMadeStillFail) {
  on_processes(2, silent, [](const Member& member) {
    Cases cases(member);
    ucc_team_h roots = cases.new_team();
    ucc_team_h counts = cases.new_team();
    ucc_team_h left = member.make_team(all_ranks_with_id(2, 9));
    for (ucc_team_h team : {roots, counts, left}) {
      capture_on_first_rank(team);
      ASSERT_EQ(member.run(barrier, team), UCC_OK);
    }
    oob_barrier(member.oob());

    ucc_coll_args_t from_the_other = call_of(UCC_COLL_TYPE_BCAST, cases.value());
    from_the_other.root = 1 - member.rank();
    cases.expect_failure(start(from_the_other, roots), UCC_ERR_INVALID_PARAM, "differ");
    const ucc_coll_args_t receive = call_of(UCC_COLL_TYPE_BCAST, cases.value());
    if (member.rank() == 1) {
      cases.expect_failure(start(receive, counts), UCC_ERR_INVALID_PARAM, "rank 0 .* no data");
      cases.expect_failure(start(receive, left), UCC_ERR_IO_ERROR, "destroyed the team without");
    } else {
      EXPECT_EQ(member.run(call_of(UCC_COLL_TYPE_BCAST), counts), UCC_OK);
      ucc_team_destroy(std::exchange(left, nullptr));
    }
    cases.await_failures();
    EXPECT_EQ(member.run(barrier), UCC_OK);
    EXPECT_TRUE(left == nullptr || ucc_team_destroy(left) == UCC_OK);
  });
}

TEST(EmptyCalls, OneRankMayReplayWhatTheOtherPosts) {
  on_processes(2, silent, [](const Member& member) {
    if (member.rank() == 0) {
      member.team()->team()->note_capture(Call{});
      member.team()->team()->order().counters.of(0).empty_calls.lose_count();
    }
    for (const std::size_t length : {1, 100'000}) {
      EXPECT_TRUE(member.rank() == 0 || member.run(sum_in_place({})) == UCC_OK);
      std::vector<int> values(length, 1);
      EXPECT_EQ(member.run(sum_in_place(values)), UCC_OK);
      EXPECT_THAT(values, Each(2));
    }
  });
}

TEST(EmptyCalls, TheCallAfterAWrongOneIsNotTakenForIt) {
  on_processes(2, silent, [](const Member& member) {
    Cases cases(member);
    for (const int rightly_empty : {0, 200}) {
      for (const bool has_tag : {false, true}) {
        ucc_team_h team = cases.new_team();
        const auto run = [&](ucc_coll_args_t args) {
          return member.run(has_tag ? tagged(args) : args, team);
        };
        for (unsigned call = 0; call < rightly_empty + member.rank(); ++call) {
          EXPECT_EQ(run(sum_in_place({})), UCC_OK);
        }
        oob_barrier(member.oob());
        EXPECT_EQ(run(cases.sum()), UCC_ERR_INVALID_PARAM);
        EXPECT_THAT(failure_of(team), HasSubstr("differ"));
      }
    }
  });
}

}  // namespace
}  // namespace stretto::test
