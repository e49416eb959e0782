// Every rank fails at every step of every algorithm, on the test network.
#include "faults/forced.h"
#include "perf/ep/batch.h"

namespace stretto::test {
namespace {

using testing::Each;
using testing::HasSubstr;

enum class VictimFault : std::uint8_t { dies, aborts };

template <class T>
std::vector<T> without(std::vector<T> items, Rank place) {
  items.erase(items.begin() + place);
  return items;
}

// The rank of a new team that aborts or dies at one of its sends or receives.
class Victim : NonMovable {
 public:
  Victim(Job& job, Rank rank, VictimFault fault) : job_(job), rank_(rank), fault_(fault) {}

  void fail_at(std::uint64_t step, const TeamHandles& team) {
    team_ = &team;
    job_.network().port(rank_).at_step(step, [this] {
      has_failed_ = true;
      if (fault_ == VictimFault::dies) {
        job_.network().kill(rank_);
      }
      if ((*team_)[rank_] != nullptr) {
        stretto_team_abort((*team_)[rank_], "a test");
      }
    });
  }

  bool has_failed() const { return has_failed_; }

  std::string name() const { return fmt::format("rank {} (", rank_); }

  // Later calls fail and name it, and the others can go on without it.
  void expect_recovery() const {
    const TeamHandles survivors = without(*team_, rank_);
    EXPECT_THAT(fail_a_barrier(job_, survivors), Each(HasSubstr(name())));
    for (ucc_team_h survivor : survivors) {
      job_.progress_until(
          [&] { return lost_ranks(survivor).size() == (fault_ == VictimFault::dies ? 1 : 0); });
      EXPECT_THAT(lost_ranks(survivor), Each(rank_));
    }
    expect_others_go_on();
  }

  void expect_others_go_on() const {
    CheckedCalls checked_calls({.size = job_.size() - 1, .count = 5},
                               job_.make_team(without(all_ranks(job_.size()), rank_)));
    checked_calls.post(job_);
    job_.progress_until([&] { return checked_calls.have_ended(); });
    checked_calls.verify();
    EXPECT_EQ(job_.network().violation().value_or(""), "");
  }

 private:
  Job& job_;
  Rank rank_;
  VictimFault fault_;
  const TeamHandles* team_ = nullptr;
  bool has_failed_ = false;
};

// Each rank's steps end with the first that the victim never reaches.
void for_each_step(JobOptions options, std::initializer_list<VictimFault> fates,
                   const std::function<void(Job&, Victim&, Rank, std::uint64_t)>& attempt) {
  for (const VictimFault fault : fates) {
    for (Rank rank = 0; rank < options.size; ++rank) {
      for (std::uint64_t step = 0; !testing::Test::HasFailure(); ++step) {
        SCOPED_TRACE(fmt::format("rank {} {} at step {}", rank,
                                 fault == VictimFault::dies ? "dies" : "aborts", step));
        options.seed = mix(options.seed, step);
        Job job(options);
        Victim victim(job, rank, fault);
        attempt(job, victim, rank, step);
        if (!victim.has_failed()) {
          EXPECT_GT(step, 0U);
          break;
        }
      }
    }
  }
}

TEST(EachStep, OfEachCollective) {
  for_each_algorithm([](const Forced& forced) {
    for_each_step(
        forced.options, {VictimFault::dies, VictimFault::aborts},
        [&](Job& job, Victim& victim, Rank rank, std::uint64_t step) {
          CheckedCalls checked_calls(forced.small_case(), job.world(), forced.choice);
          victim.fail_at(step, job.world());
          checked_calls.post(job);
          Outcomes outcomes(pointers_to(checked_calls));
          job.progress_until([&] { return outcomes.all_ended(); });
          if (victim.has_failed()) {
            for (const CheckedCall* checked_call : without(pointers_to(checked_calls), rank)) {
              if (checked_call->status() != UCC_OK) {
                EXPECT_THAT(stretto_request_error(checked_call->request()),
                            HasSubstr(victim.name()));
              }
            }
            victim.expect_recovery();
            outcomes.expect_no_late_write();
          }
        });
  });
}

TEST(EachStep, OfPlanDispatchAndCombine) {
  using namespace perf::ep;
  for (const std::vector<Rank>& nodes : {std::vector<Rank>{0, 0, 0}, {0, 1, 0, 1}}) {
    const Workload workload{.tokens = std::vector<std::uint64_t>(nodes.size(), 5),
                            .nodes = nodes,
                            .capacity_factor = 1,
                            .hidden = 8};
    JobOptions options{.size = workload.ranks(),
                       .settings = {{"TLS", "test,hier"}, {"LOG_LEVEL", "fatal"}},
                       .piece_bytes = 256};
    for (const Rank node : nodes) {
      options.node_map.push_back(std::to_string(node));
    }
    for_each_step(options, {VictimFault::dies, VictimFault::aborts},
                  [&](Job& job, Victim& victim, Rank, std::uint64_t step) {
                    std::deque<Batch> batches;
                    std::deque<Request> exchanges;
                    for (Rank rank = 0; rank < job.size(); ++rank) {
                      batches.emplace_back(RankHandles{job.context(rank), job.world()[rank], rank},
                                           workload, Memory{});
                    }
                    // Returns whether every rank succeeded. Any rank that did must be right.
                    const auto run = [&](CallSet done, auto request_of) {
                      std::vector<ucc_coll_req_h> requests;
                      for (Batch& batch : batches) {
                        const Request& request = request_of(batch);
                        post(request);
                        requests.push_back(request.get());
                      }
                      bool all_succeeded = true;
                      for (Rank rank = 0; rank < job.size(); ++rank) {
                        job.progress_until(
                            [&] { return ucc_collective_test(requests[rank]) != UCC_INPROGRESS; });
                        if (ucc_collective_test(requests[rank]) != UCC_OK) {
                          all_succeeded = false;
                        } else {
                          batches[rank].verify(done);
                        }
                      }
                      return all_succeeded;
                    };
                    victim.fail_at(step, job.world());
                    const bool succeeded =
                        run(planned, [](Batch& batch) -> auto& { return batch.plan(); }) &&
                        run(planned | dispatched,
                            [&](Batch& batch) -> auto& {
                              return exchanges.emplace_back(batch.dispatch());
                            }) &&
                        run(planned | dispatched | combined, [&](Batch& batch) -> auto& {
                          return exchanges.emplace_back(batch.combine());
                        });
                    if (victim.has_failed()) {
                      victim.expect_recovery();
                    } else {
                      EXPECT_TRUE(succeeded);
                    }
                  });
  }
}

// A team from a rank map takes a round of messages to find its key, and a split more of them.
TEST(EachStep, OfTeamCreation) {
  const JobOptions options{.size = 4,
                           .settings = {{"TLS", "test,hier"}, {"LOG_LEVEL", "fatal"}},
                           .node_map = {"0", "1", "0", "1"},
                           .rank_maps = true};
  for (const bool splits : {false, true}) {
    for_each_step(
        options, {VictimFault::dies},
        [&](Job& job, Victim& victim, Rank doomed, std::uint64_t step) {
          const TeamHandles none(job.size());
          victim.fail_at(step, none);
          TeamHandles team(job.size());
          for (Rank rank = 0; rank < job.size(); ++rank) {
            ucc_context_h context = job.context(rank);
            const ucc_team_params_t everyone{};
            ASSERT_EQ(splits ? ucc_team_create_from_parent(rank, 1, job.world()[rank], &team[rank])
                             : ucc_team_create_post(&context, 1, &everyone, &team[rank]),
                      UCC_OK);
          }
          TeamHandles formed;
          for (ucc_team_h member : without(team, doomed)) {
            job.progress_until([&] { return ucc_team_create_test(member) != UCC_INPROGRESS; });
            if (ucc_team_create_test(member) == UCC_OK) {
              formed.push_back(member);
            }
          }
          job.progress_until_standstill();
          if (victim.has_failed()) {
            EXPECT_THAT(fail_a_barrier(job, formed), Each(HasSubstr(victim.name())));
            victim.expect_others_go_on();
          } else {
            EXPECT_EQ(formed.size(), 3U);
          }
          for (ucc_team_h member : team) {
            EXPECT_EQ(ucc_team_destroy(member), UCC_OK);
          }
        });
  }
}

TEST(EachMessage, MayFailAtEitherEnd) {
  for_each_algorithm([](const Forced& forced) {
    Job job(forced.options);
    run_case(job, forced.small_case(), forced.choice);
    job.network().reset_traffic();
    run_case(job, forced.small_case(), forced.choice);
    const std::uint64_t messages = job.network().sent_by_all().all.messages;
    ASSERT_GT(messages, 0);
    for (std::uint64_t message = 0; message < messages; ++message) {
      for (const End end : {End::sender, End::receiver}) {
        CheckedCalls checked_calls(forced.small_case(), job.make_team(all_ranks(job.size())));
        job.network().randomize_timing();
        job.network().fail_message(message, end);
        checked_calls.post(job);
        Outcomes outcomes(pointers_to(checked_calls));
        outcomes.settle(job);
        ASSERT_FALSE(outcomes.failed().empty()) << "message " << message;
      }
    }
    EXPECT_EQ(job.network().violation().value_or(""), "");
  });
}

// Returns whether some rank named the late one.
bool time_out_on_a_late_rank(const Forced& forced, double timeout) {
  Job job(forced.options);
  Case test = forced.small_case();
  test.timeout_seconds = timeout;
  const Rank late = flows_to_root(test.op) ? 0 : test.root;
  CheckedCalls checked_calls(test, job.world(), forced.choice);
  for (CheckedCall* checked_call : without(pointers_to(checked_calls), late)) {
    EXPECT_EQ(checked_call->post(), UCC_OK);
  }
  Outcomes outcomes(without(pointers_to(checked_calls), late));
  job.progress_until([&] { return outcomes.all_ended(); }, /*patience_seconds=*/10);
  EXPECT_FALSE(outcomes.failed().empty());
  bool is_named = false;
  for (const CheckedCall* checked_call : outcomes.failed()) {
    const std::string message = stretto_request_error(checked_call->request());
    EXPECT_EQ(checked_call->status(), UCC_ERR_TIMED_OUT);
    EXPECT_THAT(message, HasSubstr(fmt::format("timed out after {} s", timeout)));
    is_named |= message.find(fmt::format("rank {} (", late)) != std::string::npos;
  }
  job.progress_until([&] { return stretto_team_status(job.world()[late], nullptr) != UCC_OK; });
  job.progress_until_standstill();
  EXPECT_EQ(checked_calls[late].post(), UCC_OK);
  EXPECT_EQ(checked_calls[late].status(), UCC_ERR_TIMED_OUT);
  job.progress_until_standstill();
  outcomes.expect_no_late_write();
  return is_named;
}

TEST(ALateRank, IsNamedAndCannotWriteIntoRequestsThatTimedOut) {
  for_each_algorithm([](const Forced& forced) {
    // On a busy machine a short timeout may pass before any rank has come to wait for that one.
    EXPECT_TRUE(std::ranges::any_of(std::array{0.002, 0.05, 2.0}, [&](double timeout) {
      return time_out_on_a_late_rank(forced, timeout);
    }));
  });
}

}  // namespace
}  // namespace stretto::test
