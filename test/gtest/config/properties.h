// What must hold for any text at all. The seeded tests and the fuzzers share it.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/text.h"
#include "config/config.h"
#include "select/score_table.h"

namespace stretto::test {

inline constexpr TextSetting tune{
    "TL_A_TUNE", "", "", {.team_wide = true, .per_team = true, .adds_up = true}};
inline constexpr NumberSetting radix{
    "TL_A_RADIX", "4", "", {.most = 64, .team_wide = true, .per_team = true}};
inline constexpr TextSetting log_path{"LOG_FILE", "", "", {.team_wide = true}};
inline constexpr SecondsSetting patience{"PATIENCE", "1s", "", {.team_wide = true}};
inline constexpr auto sample_settings =
    std::to_array<const Setting*>({&tune, &radix, &log_path, &patience});

inline Config config_from(std::string_view text) {
  Config config(sample_settings);
  config.apply(parse_config_file(text, "f"));
  return config;
}

inline std::string printed(const Config& config) {
  char* text = nullptr;
  std::size_t length = 0;
  std::FILE* stream = open_memstream(&text, &length);
  config.print(stream, false, true);
  std::fclose(stream);
  const std::string result(text, length);
  std::free(text);
  return result;
}

inline void insist(bool holds, std::string_view property, std::string_view text) {
  if (!holds) {
    throw std::logic_error(fmt::format("not so: {}. The text: {}", property, text));
  }
}

// These two return whether the text was accepted.
inline bool check_file_properties(std::string_view text) {
  std::optional<Config> config;
  try {
    config = config_from(text);
  } catch (const Error& error) {
    const std::string_view message = error.what();
    insist(message.starts_with("f:") && message[2] >= '1' && message[2] <= '9',
           "a refusal names a line", text);
    insist(message.size() < 1000, "a refusal is short", text);
    return false;
  }
  insist(printed(config_from(printed(*config))) == printed(*config), "what is printed loads back",
         text);
  return true;
}

inline bool check_tuning_properties(std::string_view text) {
  static constexpr std::array algorithms{
      Algorithm{Op::allreduce, "tree", ""}, Algorithm{Op::allreduce, "ring", ""},
      Algorithm{.op = Op::allreduce, .name = "old", .runs_as = "ring"},
      Algorithm{Op::allreduce, "kernel", "", only(MemoryKind::cuda)},
      Algorithm{Op::bcast, "tree", ""}};
  TransportScores tl{.transport = "a", .score = 10};
  for (const Algorithm& algorithm : algorithms) {
    tl.algorithms.push_back(&algorithm);
  }
  try {
    tl.user_rules = parse_tuning(text, tl.algorithms, "origin");
  } catch (const Error& error) {
    insist(std::string_view(error.what()).starts_with("origin"), "a refusal names its origin",
           text);
    return false;
  }

  const ScoreTable table(std::span(&tl, 1), 4);
  const auto check_size = [&](std::uint64_t size) {
    const SelectionKey key{Op::allreduce, MemoryKind::host, size, 4};
    insist(std::count_if(tl.user_rules.begin(), tl.user_rules.end(),
                         [&](const TuneRule& rule) { return rule.covers(key); }) <= 1,
           "accepted rules do not overlap", text);
    const CallScore scored = score_call(tl, key);
    const auto listed = table.candidates(key.op, key.memory, size);
    insist(
        scored.score == 0
            ? listed.empty()
            : std::equal(listed.begin(), listed.end(), scored.choices.begin(), scored.choices.end(),
                         [&](const Candidate& candidate, const CallScore::Choice& pick) {
                           return candidate.algorithm == pick.algorithm &&
                                  candidate.score == scored.score;
                         }),
        "the table holds what the rules say", text);
  };
  for (const TuneRule& rule : tl.user_rules) {
    for (const Interval& sizes : rule.sizes) {
      for (const std::uint64_t size : {sizes.first - 1, sizes.first, sizes.last, sizes.last + 1}) {
        check_size(size);
      }
    }
  }
  return true;
}

}  // namespace stretto::test
