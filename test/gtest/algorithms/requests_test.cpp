// Requests that overlap, that only some ranks make, and that go wrong.
#include <gtest/gtest.h>

#include <algorithm>

#include "algorithms/harness/forcing.h"
#include "algorithms/harness/run_case.h"

namespace stretto::test {
namespace {

using Requests = std::deque<Trials>;

// Each rank posts its own trials in the order given, and ranks take turns at random.
void post_interleaved(Job& job, std::vector<std::deque<Trial*>> queues, Random& random) {
  while (!queues.empty()) {
    std::deque<Trial*>& queue = queues[random.below(queues.size())];
    ASSERT_EQ(queue.front()->post(), UCC_OK);
    queue.pop_front();
    std::erase_if(queues, [](const auto& posts) { return posts.empty(); });
    if (random.one_in(8)) {
      job.progress();
    }
  }
}

void finish(Job& job, Requests& requests) {
  for (Trials& trials : requests) {
    job.progress_until([&] { return trials.have_ended(); });
    trials.verify();
  }
  job.require_quiet();
}

TEST(Requests, HundredsInFlightOnOverlappingTeams) {
  constexpr Rank size = 6;
  const std::vector<std::vector<Rank>> members{all_ranks(size), {5, 3, 1, 0, 2}, {4, 5}};
  for (std::uint64_t seed = 0; seed < seed_count(); ++seed) {
    for (const Lineup& lineup : all_lineups()) {
      Random random(mix(seed, lineup.tune));
      Job job({.size = size,
               .seed = random.next(),
               .settings = {{"TL_TEST_TUNE", lineup.tune}, {"COUNTER_START", "4294967260"}},
               .rank_maps = random.one_in(2)});
      const std::vector<TeamHandles> teams{job.world(), job.make_team(members[1]),
                                           job.make_team(members[2])};
      Requests requests;
      std::vector<std::deque<Trial*>> queues(size);
      while (requests.size() < 200) {
        const std::size_t team = random.below(teams.size());
        const auto team_size = static_cast<Rank>(members[team].size());
        const Algorithm& algorithm = *random.pick(lineup.algorithms);
        Trials& trials =
            requests.emplace_back(random_case(algorithm.op, team_size, random.next(), 30),
                                  teams[team], choice_of(algorithm));
        for (Rank rank = 0; rank < team_size; ++rank) {
          queues[members[team][rank]].push_back(&trials[rank]);
        }
      }
      post_interleaved(job, queues, random);
      finish(job, requests);
    }
  }
}

TEST(Requests, TagsMatchCallsOnAnUnorderedTeam) {
  constexpr Rank size = 5;
  for (std::uint64_t seed = 0; seed < 4 * seed_count(); ++seed) {
    Random random(seed);
    Job job({.size = size, .seed = seed});
    const TeamHandles team = job.make_team(all_ranks(size), UCC_COLLECTIVE_POST_UNORDERED);
    // The second round reuses the tags.
    for (int round = 0; round < 2; ++round) {
      Requests requests;
      std::vector<std::deque<Trial*>> queues(size);
      for (const ucc_coll_id_t tag : {0, 1, 2, 3, 4, 5, 6, 7, 100, 32767, 32768, 65535}) {
        Case test = random_case(random.pick(all_collectives), size, random.next());
        test.tag = tag;
        Trials& trials = requests.emplace_back(test, team);
        for (Rank rank = 0; rank < size; ++rank) {
          std::deque<Trial*>& queue = queues[rank];
          queue.insert(queue.begin() + random.below(queue.size() + 1), &trials[rank]);
        }
      }
      post_interleaved(job, queues, random);
      finish(job, requests);
    }
  }
}

TEST(Requests, ActiveSetsRunBesideTheWholeTeam) {
  constexpr Rank size = 9;
  struct Subset {
    ActiveSet set;
    Rank size;
  };
  constexpr std::array subsets{Subset{{0, 1}, size}, Subset{{8, -1}, size}, Subset{{1, 2}, 4},
                               Subset{{7, -3}, 3},   Subset{{2, 5}, 2},     Subset{{7, -5}, 2},
                               Subset{{3, 1}, 5}};
  for (const Lineup& lineup : all_lineups()) {
    Random random(hash_of(lineup.tune));
    Job job({.size = size, .seed = random.next(), .settings = {{"TL_TEST_TUNE", lineup.tune}}});
    Requests requests;
    std::vector<std::deque<Trial*>> queues(size);
    for (const Algorithm* algorithm : lineup.algorithms) {
      for (const Subset& subset : subsets) {
        Case test = random_case(algorithm->op, subset.size, random.next(), 30);
        if (&subset != &subsets.front()) {
          test.active_set = subset.set;
        }
        Trials& trials = requests.emplace_back(test, job.world(), choice_of(*algorithm));
        for (Rank member = 0; member < subset.size; ++member) {
          queues[subset.set.team_rank(member)].push_back(&trials[member]);
        }
      }
    }
    post_interleaved(job, queues, random);
    finish(job, requests);
  }
}

// Five ranks give the k-nomial exchanges a guest, and the trees an inner rank.
constexpr Rank faulty_size = 5;

// Visits each algorithm with a job that forces it. A failure ends a team, so visitors make theirs.
void for_each_algorithm(const std::function<void(Job&, const Algorithm&)>& visit) {
  for (std::uint64_t seed = 0; seed < seed_count(); ++seed) {
    for (const Lineup& lineup : all_lineups()) {
      for (const Algorithm* algorithm : lineup.algorithms) {
        SCOPED_TRACE(fmt::format("{} {}, seed {}", name_of(algorithm->op), algorithm->name, seed));
        Job job({.size = faulty_size,
                 .seed = hash_of(seed, algorithm->name, name_of(algorithm->op)),
                 .settings = {{"TL_TEST_TUNE", lineup.tune},
                              {"TL_TEST_KN_RADIX", "2"},
                              {"LOG_LEVEL", "fatal"}},
                 .piece_bytes = 24});
        visit(job, *algorithm);
        EXPECT_EQ(job.network().violation().value_or(""), "");
      }
    }
  }
}

// Watches requests that may fail. One that succeeds must be right, and after one has failed nothing
// may write to its buffers.
class Outcomes {
 public:
  explicit Outcomes(std::vector<Trial*> trials) : open_(std::move(trials)) {}

  bool all_ended() {
    std::erase_if(open_, [&](Trial* trial) {
      if (trial->status() == UCC_OK) {
        trial->verify();
      } else if (trial->status() != UCC_INPROGRESS) {
        trial->accept_result();
        failed_.push_back(trial);
      }
      return trial->status() != UCC_INPROGRESS;
    });
    return open_.empty();
  }

  // Lets everything happen that can, and returns how many requests failed by themselves. Those that
  // were left waiting are then told.
  std::size_t settle(Job& job) {
    std::optional<std::size_t> first_failures;
    for (int round = 0; round < 100 && !(all_ended() && first_failures); ++round) {
      job.progress_until_standstill([&] { all_ended(); });
      first_failures = first_failures.value_or(failed_.size());
      job.network().give_up_waits();
    }
    EXPECT_TRUE(all_ended());
    expect_no_late_write();
    return *first_failures;
  }

  void expect_no_late_write() const {
    for (const Trial* trial : failed_) {
      trial->verify_buffers();
    }
  }

  const std::vector<Trial*>& failed() const { return failed_; }

 private:
  std::vector<Trial*> open_;
  std::vector<Trial*> failed_;
};

std::vector<Trial*> pointers_to(auto& trials) {
  std::vector<Trial*> pointers;
  for (Trial& trial : trials) {
    pointers.push_back(&trial);
  }
  return pointers;
}

Case small_case(Op op) {
  return {
      .op = op, .size = faulty_size, .root = 2, .count = 13, .in_place = InPlace::some, .seed = 3};
}

TEST(Faults, AnyMessageMayFailAtEitherEnd) {
  for_each_algorithm([](Job& job, const Algorithm& algorithm) {
    const Case test = small_case(algorithm.op);
    job.network().reset_traffic();
    run_case(job, test, choice_of(algorithm));
    const std::uint64_t messages = job.network().sent_by_all().all.messages;
    ASSERT_GT(messages, 0);
    for (std::uint64_t message = 0; message < messages; ++message) {
      for (const End end : {End::sender, End::receiver}) {
        Trials trials(test, job.make_team(all_ranks(faulty_size)));
        job.network().change_weather();
        job.network().fail_message(message, end);
        trials.post(job);
        ASSERT_GT(Outcomes(pointers_to(trials)).settle(job), 0) << "message " << message;
      }
    }
  });
}

TEST(Faults, ALateRankCannotWriteIntoRequestsThatTimedOut) {
  for_each_algorithm([](Job& job, const Algorithm& algorithm) {
    Case test = small_case(algorithm.op);
    test.timeout_seconds = 0.002;
    const Rank late = flows_to_root(test.op) ? 0 : test.root;
    Trials trials(test, job.world(), choice_of(algorithm));
    std::vector<Trial*> punctual = pointers_to(trials);
    std::erase(punctual, &trials[late]);
    for (Trial* trial : punctual) {
      ASSERT_EQ(trial->post(), UCC_OK);
    }

    Outcomes outcomes(punctual);
    job.progress_until([&] { return outcomes.all_ended(); }, /*patience_seconds=*/10);
    ASSERT_FALSE(outcomes.failed().empty());
    for (const Trial* trial : outcomes.failed()) {
      EXPECT_EQ(trial->status(), UCC_ERR_TIMED_OUT);
    }

    ASSERT_EQ(trials[late].post(), UCC_OK);
    job.progress_until([&] { return trials.have_ended(); }, /*patience_seconds=*/10);
    job.progress_until_standstill();
    outcomes.expect_no_late_write();
  });
}

// Runs a call in which each rank in turn passes `odd`, and the others `usual`.
void expect_mismatch_is_found(Job& job, const Case& usual, const Case& odd) {
  for (Rank odd_rank = 0; odd_rank < faulty_size; ++odd_rank) {
    // A second source of a bcast, or a gather left without a root: the ranks at odds only send.
    if (odd.root != usual.root && odd_rank == (flows_to_root(usual.op) ? usual : odd).root) {
      continue;
    }
    const TeamHandles team = job.make_team(all_ranks(faulty_size));
    std::deque<Trial> trials;
    for (Rank rank = 0; rank < faulty_size; ++rank) {
      trials.emplace_back(rank == odd_rank ? odd : usual, rank).init(team[rank]);
      ASSERT_EQ(trials.back().post(), UCC_OK);
    }
    Outcomes outcomes(pointers_to(trials));
    const std::size_t found_out = outcomes.settle(job);

    // Ranks with different roots may each wait for a message that nobody sends.
    if (odd.root == usual.root && odd.op == usual.op) {
      EXPECT_GT(found_out, 0) << odd.describe() << " on rank " << odd_rank;
    }
    EXPECT_FALSE(outcomes.failed().empty()) << odd.describe() << " on rank " << odd_rank;
    const bool all_need_all = usual.op == Op::allgather || usual.op == Op::allreduce ||
                              usual.op == Op::alltoall || usual.op == Op::reduce_scatter;
    if (all_need_all) {
      EXPECT_EQ(outcomes.failed().size(), faulty_size) << odd.describe() << " on rank " << odd_rank;
    }
  }
}

TEST(Faults, NoRankAcceptsDataFromADifferentCall) {
  for_each_algorithm([](Job& job, const Algorithm& algorithm) {
    const Op op = algorithm.op;
    const Case usual = small_case(op);
    const auto expect_found = [&](const std::function<void(Case&)>& change) {
      Case odd = usual;
      change(odd);
      expect_mismatch_is_found(job, usual, odd);
    };
    const bool is_rooted =
        op == Op::bcast || op == Op::gather || op == Op::reduce || op == Op::scatter;
    if (is_rooted || op == Op::allgather || op == Op::allreduce || op == Op::alltoall ||
        op == Op::reduce_scatter) {
      expect_found([](Case& odd) { ++odd.count; });
      expect_found([](Case& odd) { odd.count = 0; });
    }
    if (is_rooted) {
      expect_found([](Case& odd) { ++odd.root; });
    }
    if (reduces(op)) {
      expect_found([](Case& odd) { odd.reduction = UCC_OP_MAX; });
      expect_found([](Case& odd) { odd.datatype = UCC_DT_FLOAT32; });
    }
    if (op == Op::allgather) {
      expect_found([](Case& odd) { odd.op = Op::alltoall; });
    }
  });
}

}  // namespace
}  // namespace stretto::test
