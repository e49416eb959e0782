// TUNE rules, the score table, and the settings that feed them.
#include <cstdlib>

#include "algorithms/harness/random.h"
#include "select/score_table.h"
#include "support/calls.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr std::array fast_algorithms{
    Algorithm{Op::allreduce, "tree", ""}, Algorithm{Op::allreduce, "ring", ""},
    Algorithm{.op = Op::allreduce, .name = "old", .runs_as = "ring"},
    Algorithm{Op::bcast, "tree", ""},
    Algorithm{Op::alltoall, "kernel", "", only(MemoryKind::cuda) | only(MemoryKind::cuda_managed)}};
constexpr std::array slow_algorithms{Algorithm{Op::allreduce, "plain", ""}};

TransportScores make_scores(std::string_view name, Score score,
                            std::span<const Algorithm> algorithms, std::string_view defaults,
                            std::string_view tune) {
  TransportScores made{.transport = name, .score = score};
  for (const Algorithm& algorithm : algorithms) {
    made.algorithms.push_back(&algorithm);
  }
  made.default_rules = parse_tuning(defaults, made.algorithms, "defaults");
  made.user_rules = parse_tuning(tune, made.algorithms, "UCC_TL_FAST_TUNE");
  return made;
}

// The candidates' names, with `tune` applied to a transport of score 20 that competes with one
// of 10.
std::string candidates(std::string_view tune, SelectionKey key) {
  const std::array tls{
      make_scores("fast", 20, fast_algorithms, "allreduce:1M-1G:@ring#allreduce:1G-inf:0", tune),
      make_scores("slow", 10, slow_algorithms, "", "")};
  const ScoreTable table(tls, key.team_size);
  std::string names;
  for (const Candidate& candidate : table.candidates(key.op, key.memory, key.size)) {
    names.append(names.empty() ? "" : " ").append(candidate.algorithm->name);
  }
  return names;
}

SelectionKey allreduce(std::uint64_t size, Rank team_size = 4) {
  return {Op::allreduce, MemoryKind::host, size, team_size};
}

std::string complaint_about(std::string_view tune) {
  try {
    candidates(tune, allreduce(0));
    return "";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

TEST(Tuning, RulesChooseByEveryField) {
  struct Example {
    std::string_view tune;
    SelectionKey key;
    std::string_view expected;
  };
  const Example examples[] = {
      {"", allreduce(8), "tree plain"},
      {"", allreduce(mib), "ring tree plain"},
      {"", allreduce(unlimited), "plain"},
      {"@ring", allreduce(unlimited), "ring tree plain"},
      {"allreduce:@1", allreduce(8), "ring tree plain"},
      {" @RING : AllReduce,, ## ", allreduce(8), "ring tree plain"},
      {"allreduce:@old", allreduce(8), "ring tree plain"},
      {"allreduce:5", allreduce(8), "plain tree"},
      {"allreduce:10", allreduce(8), "tree plain"},
      {"0", allreduce(8), "plain"},
      {"allreduce#allreduce:0", allreduce(8), "plain"},
      {"0-4k:0", allreduce(4095), "plain"},
      {"0-4k:0", allreduce(4096), "tree plain"},
      {"0-4k:0#4K-8kb:@ring", allreduce(4096), "ring tree plain"},
      {"1-2,16-32:0", allreduce(8), "tree plain"},
      {"1-2,16-32:0", allreduce(16), "plain"},
      {"[2,4-6]:0#[7-inf]:@ring", allreduce(8, 6), "plain"},
      {"[2,4-6]:0#[7-inf]:@ring", allreduce(8, 3), "tree plain"},
      {"[2,4-6]:0#[7-inf]:@ring", allreduce(8, 7), "ring tree plain"},
      {"cuda:0", allreduce(8), "tree plain"},
      {"CudaManaged:0", {Op::alltoall, MemoryKind::cuda, 8, 4}, "kernel"},
      {"CudaManaged:0", {Op::alltoall, MemoryKind::cuda_managed, 8, 4}, ""},
      {"inf", {Op::alltoall, MemoryKind::host, 8, 4}, ""},
      {"inf", {Op::barrier, MemoryKind::host, 0, 4}, ""},
  };
  for (const Example& example : examples) {
    EXPECT_EQ(candidates(example.tune, example.key), example.expected) << example.tune;
  }
}

TEST(Tuning, AMistakeIsQuotedWithTheValidWords) {
  const std::pair<std::string, std::string_view> mistakes[] = {
      {"allredcue:0", "reduce_scatterv"},
      {"allreduce:gpu:1", "cuda_managed"},
      {"allreduce:@rign", "Valid: tree, ring, old"},
      {"allreduce:@3", "Valid: tree, ring, old"},
      {"allreduce,bcast:@ring", "bcast has no algorithm"},
      {"@nope", "Valid: tree, ring, old, kernel"},
      {"4k-1k:0", "must end above its start"},
      {"1-a:0", "not a range of sizes"},
      {"0-99999999999T:0", "not a range of sizes"},
      {"99999999999999999999999", "not a valid field"},
      {"[8-2]:0", "reversed"},
      {"[2:0", "closing bracket"},
      {"[]:0", "1 to 64 ranges"},
      {"1:2", "a score twice"},
      {":", "no fields"},
  };
  for (const auto& [rule, hint] : mistakes) {
    EXPECT_THAT(complaint_about("fanin:1#" + rule),
                AllOf(HasSubstr("UCC_TL_FAST_TUNE: bad rule '" + rule + "'"), HasSubstr(hint)));
  }
  EXPECT_THAT(complaint_about("0-4k:1#allreduce:4095-8k:2"),
              HasSubstr("overlaps the rule '0-4k:1'"));
  EXPECT_LT(complaint_about(std::string(10'000, 'x')).size(), 1000U);
}

TEST(Tuning, AnyTextIsARuleOrAnError) {
  const std::string_view pieces[] = {":", "#",  ",",  "-",         "[",    "]",    "@", "inf",
                                     "0", "4k", "17", "allreduce", "host", "ring", " ", "\xff"};
  Random random(1);
  int accepted = 0;
  for (int checked_call = 0; checked_call < 3000; ++checked_call) {
    std::string tune;
    for (auto count = random.next() % 6; count > 0; --count) {
      tune += pieces[random.next() % std::size(pieces)];
    }
    const std::string complaint = complaint_about(tune);
    accepted += complaint.empty() ? 1 : 0;
    EXPECT_TRUE(complaint.empty() || complaint.starts_with("UCC_TL_FAST_TUNE: bad rule '"))
        << complaint;
  }
  EXPECT_GT(accepted, 300);
  EXPECT_LT(accepted, 2700);
}

using Variables = std::vector<std::pair<const char*, const char*>>;

struct StartUp {
  ucc_status_t status = UCC_OK;
  std::string log;
};

StartUp start_up(const Variables& variables) {
  for (const auto& [name, value] : variables) {
    setenv(name, value, 1);
  }
  StartUp result;
  result.log = log_of([&] {
    ucc_lib_config_h config = nullptr;
    ucc_lib_h lib = nullptr;
    const ucc_lib_params_t params{};
    if ((result.status = ucc_lib_config_read("OMPI", nullptr, &config)) == UCC_OK) {
      if ((result.status = ucc_init(&params, config, &lib)) == UCC_OK) {
        ucc_finalize(lib);
      }
      ucc_lib_config_release(config);
    }
  });
  for (const auto& variable : variables) {
    unsetenv(variable.first);
  }
  return result;
}

TEST(Settings, ABadValueFailsStartUpWithOneMessage) {
  const std::pair<Variables, std::string_view> mistakes[] = {
      {{{"OMPI_UCC_TL_SHM_TUNE", "alltoall:@fast"}},
       "OMPI_UCC_TL_SHM_TUNE: bad rule 'alltoall:@fast'"},
      {{{"UCC_LOG_LEVEL", "loud"}}, "one of fatal, error, warn"},
      {{{"UCC_TLS", "nope"}}, "leaves no transport"},
      {{{"UCC_TLS", "^all"}}, "leaves no transport"},
      {{{"UCC_CLS", "nope"}}, "Valid: basic, hier"},
      {{{"UCC_TL_SHM_KN_RADIX", "abc"}}, "takes a number"},
      {{{"UCC_TL_SHM_RING_SIZE", "1G"}}, "from 131072 to 2097152"},
      {{{"UCC_SETUP_TIMEOUT", "-1"}}, "takes a time"},
      {{{"UCC_LOG_FILE", "/no/such/folder/log"}}, "No such file"},
  };
  for (const auto& [variables, hint] : mistakes) {
    const StartUp result = start_up(variables);
    EXPECT_LT(result.status, UCC_OK) << hint;
    EXPECT_THAT(result.log, HasSubstr(hint));
    EXPECT_EQ(std::count(result.log.begin(), result.log.end(), '\n'), 1) << result.log;
  }
}

TEST(Settings, AnUnknownNameWarnsAndSuggests) {
  const StartUp result = start_up({{"UCC_TL_SHM_TUEN", "0"}, {"UCC_TLS", "sharp,shm"}});
  EXPECT_EQ(result.status, UCC_OK);
  EXPECT_THAT(result.log, AllOf(HasSubstr("Did you mean UCC_TL_SHM_TUNE?"),
                                HasSubstr("'sharp', which is not installed")));
  EXPECT_THAT(start_up({{"UCC_ZZZZ", "1"}}).log,
              AllOf(HasSubstr("UCC_ZZZZ"), Not(HasSubstr("Did you"))));
}

TEST(Settings, UpstreamsNamesAreAcceptedInSilence) {
  const StartUp result = start_up({{"UCC_CLS", "basic,hier"},
                                   {"UCC_TL_UCP_NPOLLS", "1"},
                                   {"UCC_TL_NCCL_TUNE", "0"},
                                   {"UCC_CL_HIER_NODE_SBGP_TLS", "ucp"},
                                   {"UCC_THROTTLE_PROGRESS", "9"},
                                   {"UCC_UCX_TLS", "sm"},
                                   {"UCC_LOG_LEVEL", "loud"}});
  EXPECT_THAT(result.log, AllOf(HasSubstr("loud"), Not(HasSubstr("WARN"))));
  EXPECT_THAT(start_up({{"UCC_CL_HIER_TUNE", "@nope"}}).log,
              HasSubstr("UCC_CL_HIER_TUNE: bad rule"));
}

TEST(Settings, ThePrefixedVariableWins) {
  EXPECT_EQ(start_up({{"OMPI_UCC_TLS", "shm"}, {"UCC_TLS", "nope"}}).status, UCC_OK);
  EXPECT_EQ(start_up({{"OMPI_UCC_TLS", "nope"}, {"UCC_TLS", "shm"}}).status, UCC_ERR_INVALID_PARAM);
}

TEST(Settings, AContextsConfigIsModifiedByComponent) {
  on_processes(1, {}, [](Member& member) {
    ucc_context_config_h config = nullptr;
    ASSERT_EQ(ucc_context_config_read(member.lib(), nullptr, &config), UCC_OK);
    EXPECT_EQ(ucc_context_config_modify(config, nullptr, "ESTIMATED_NUM_EPS", "8"), UCC_OK);
    EXPECT_EQ(ucc_context_config_modify(config, "tl/shm", "TUNE", "bcast:7"), UCC_OK);
    EXPECT_EQ(ucc_context_config_modify(config, "tl/nope", "TUNE", "0"), UCC_ERR_NOT_FOUND);
    const std::string log = log_of([&] {
      EXPECT_EQ(ucc_context_config_modify(config, "tl/shm", "NOPE", "0"), UCC_ERR_NO_MESSAGE);
      ucc_context_config_print(config, stderr, "title", UCC_CONFIG_PRINT_CONFIG);
    });
    EXPECT_THAT(log, AllOf(HasSubstr("no setting UCC_TL_SHM_NOPE"),
                           HasSubstr("\nUCC_TL_SHM_TUNE=bcast:7\n")));
    ucc_context_config_release(config);
    EXPECT_THAT(log_of([&] { ucc_context_config_release(config); }),
                HasSubstr("the config has been destroyed"));
  });
}

TEST(Selection, TheTraceNamesEachChoiceAndEachRefusal) {
  const MemberOptions options{
      {{"TLS", "shm"}, {"COLL_TRACE", "info"}, {"TL_SHM_TUNE", "allreduce:@ring#barrier:0"}}};
  on_processes(2, options, [](Member& member) {
    std::array values{1, 2};
    const std::string log = log_of([&] {
      EXPECT_EQ(member.run(sum_in_place(values)), UCC_OK);
      EXPECT_EQ(member.run(call_of(UCC_COLL_TYPE_BARRIER)), UCC_ERR_NOT_SUPPORTED);
    });
    EXPECT_THAT(log,
                AllOf(HasSubstr("allreduce: tl/shm ring, size 8"), HasSubstr("takes barrier")));
  });
}

}  // namespace
}  // namespace stretto::test
