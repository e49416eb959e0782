// Requests that overlap, and that only some ranks make.
#include <gtest/gtest.h>

#include <algorithm>

#include "algorithms/harness/forcing.h"
#include "algorithms/harness/run_case.h"

namespace stretto::test {
namespace {

using Requests = std::deque<CheckedCalls>;

// Each rank posts its own calls in the order given, and ranks take turns at random.
void post_interleaved(Job& job, std::vector<std::deque<CheckedCall*>> queues, Random& random) {
  while (!queues.empty()) {
    std::deque<CheckedCall*>& queue = queues[random.below(queues.size())];
    ASSERT_EQ(queue.front()->post(), UCC_OK);
    queue.pop_front();
    std::erase_if(queues, [](const auto& posts) { return posts.empty(); });
    if (random.one_in(8)) {
      job.progress();
    }
  }
}

void finish(Job& job, Requests& requests) {
  for (CheckedCalls& checked_calls : requests) {
    job.progress_until([&] { return checked_calls.have_ended(); });
    checked_calls.verify();
  }
  job.require_quiet();
}

TEST(Requests, HundredsInFlightOnOverlappingTeams) {
  constexpr Rank size = 6;
  const std::vector<std::vector<Rank>> members{all_ranks(size), {5, 3, 1, 0, 2}, {4, 5}};
  for (std::uint64_t seed = 0; seed < seed_count(); ++seed) {
    for (const AlgorithmSet& algorithm_set : all_algorithm_sets()) {
      Random random(mix(seed, algorithm_set.tune));
      Job job({.size = size,
               .seed = random.next(),
               .settings = {{"TL_TEST_TUNE", algorithm_set.tune}, {"COUNTER_START", "4294967260"}},
               .rank_maps = random.one_in(2)});
      const std::vector<TeamHandles> teams{job.world(), job.make_team(members[1]),
                                           job.make_team(members[2])};
      Requests requests;
      std::vector<std::deque<CheckedCall*>> queues(size);
      while (requests.size() < 200) {
        const std::size_t team = random.below(teams.size());
        const auto team_size = static_cast<Rank>(members[team].size());
        const Algorithm& algorithm = *random.pick(algorithm_set.algorithms);
        CheckedCalls& checked_calls =
            requests.emplace_back(random_case(algorithm.op, team_size, random.next(), 30),
                                  teams[team], choice_of(algorithm));
        for (Rank rank = 0; rank < team_size; ++rank) {
          queues[members[team][rank]].push_back(&checked_calls[rank]);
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
      std::vector<std::deque<CheckedCall*>> queues(size);
      for (const ucc_coll_id_t tag : {0, 1, 2, 3, 4, 5, 6, 7, 100, 32767, 32768, 65535}) {
        Case test = random_case(random.pick(all_collectives), size, random.next());
        test.tag = tag;
        CheckedCalls& checked_calls = requests.emplace_back(test, team);
        for (Rank rank = 0; rank < size; ++rank) {
          std::deque<CheckedCall*>& queue = queues[rank];
          queue.insert(queue.begin() + random.below(queue.size() + 1), &checked_calls[rank]);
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
  for (const AlgorithmSet& algorithm_set : all_algorithm_sets()) {
    Random random(hash_of(algorithm_set.tune));
    Job job(
        {.size = size, .seed = random.next(), .settings = {{"TL_TEST_TUNE", algorithm_set.tune}}});
    Requests requests;
    std::vector<std::deque<CheckedCall*>> queues(size);
    for (const Algorithm* algorithm : algorithm_set.algorithms) {
      for (const Subset& subset : subsets) {
        Case test = random_case(algorithm->op, subset.size, random.next(), 30);
        if (&subset != &subsets.front()) {
          test.active_set = subset.set;
        }
        CheckedCalls& checked_calls =
            requests.emplace_back(test, job.world(), choice_of(*algorithm));
        for (Rank member = 0; member < subset.size; ++member) {
          queues[subset.set.team_rank(member)].push_back(&checked_calls[member]);
        }
      }
    }
    post_interleaved(job, queues, random);
    finish(job, requests);
  }
}

}  // namespace
}  // namespace stretto::test
