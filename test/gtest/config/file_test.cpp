// ucc.conf. Its format is a promise: a text that is accepted here must keep its meaning.
#include <unistd.h>

#include "algorithms/harness/random.h"
#include "config/properties.h"
#include "support/calls.h"
#include "topo/grouping.h"
#include "topo/location.h"

namespace stretto::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

template <class Action>
std::string complaint_of(Action action) {
  try {
    action();
    return "";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

std::vector<std::string> warnings_about(std::string_view text) {
  return Config(sample_settings).apply(parse_config_file(text, "f"));
}

std::string repeated(std::string_view text, std::size_t times) {
  std::string all;
  while (times-- > 0) {
    all += text;
  }
  return all;
}

TEST(ConfigFile, AValueIsReadAsItWasMeant) {
  const std::pair<std::string_view, std::string_view> examples[] = {
      {"UCC_LOG_FILE=a#b;c", "a#b;c"},
      {"UCC_LOG_FILE = My Log ## note", "My Log"},
      {"\t ucc_log_file:a=b\t;; note", "a=b"},
      {"export UCC_LOG_FILE=\"a # b\" # note", "a # b"},
      {"UCC_LOG_FILE='it\"s'", "it\"s"},
      {"UCC_LOG_FILE=it's", "it's"},
      {"UCC_LOG_FILE= # note", ""},
      {"UCC_LOG_FILE=/tmp/\u00e9", "/tmp/\u00e9"},
      {"# caf\xe9\r\rUCC_LOG_FILE=a\r", "a"},
      {"UCC_PATIENCE=1\n\xEF\xBB\xBFUCC_LOG_FILE=a\r\nUCC_PATIENCE=1000ms", "a"},
      {"[ppn=2]\n[]\nUCC_LOG_FILE=a", "a"},
      {"TORCH_UCC_LOG_FILE=a", ""},
  };
  for (const auto& [text, value] : examples) {
    EXPECT_EQ(config_from(text).get(log_path), value) << text;
    EXPECT_THAT(warnings_about(text), IsEmpty()) << text;
    EXPECT_TRUE(check_file_properties(text));
  }
}

TEST(ConfigFile, AMistakeNamesItsLine) {
  const std::pair<std::string, std::string_view> mistakes[] = {
      {"UCC_TL_A_RADIX 4", "is not NAME=value"},
      {"RADIX=4", "not a setting's name"},
      {"UCC_TL A=4", "not a setting's name"},
      {"UCC_TL_A_RADIX=65", "UCC_TL_A_RADIX: '65' is not valid. It takes a number from 0 to 64"},
      {"UCC_PATIENCE=2", "another value already, from f:2: UCC_PATIENCE"},
      {"UCC_LOG_FILE=\"a", "closing quote"},
      {"UCC_LOG_FILE=\"a\" b", "only a comment may follow"},
      {"UCC_LOG_FILE=\u201Ca\u201D", "typographic quote"},
      {"UCC_LOG_FILE\u00A0=a", "no-break space"},
      {"UCC_LOG_FILE=" + std::string(65'537, 'a'), "the limit is 65536"},
      {"[ppn=2", "closing bracket"},
      {"[ppn=2] UCC_TL_A_RADIX=2", "only a comment may follow"},
      {"[general]", "vendor, model, team_size, ppn, sock, nnodes"},
      {"[team_size=2,4]", "'4' is not a condition"},
      {"[ppn=]", "is not a condition"},
      {"[ppn=2 ppn=3]", "ppn twice"},
      {"[ppn=8-2]", "a rising range"},
      {"[ppn=-2]", "a rising range"},
  };
  for (const auto& mistake : mistakes) {
    EXPECT_THAT(complaint_of([&] { config_from("# note\r\nUCC_PATIENCE=1\r\n" + mistake.first); }),
                AllOf(StartsWith("f:3: "), HasSubstr(mistake.second)));
  }
  EXPECT_EQ(complaint_of([] { config_from(repeated("[]\n", 10'000)); }), "");
  EXPECT_THAT(complaint_of([] { config_from(repeated("[]\n", 10'001)); }),
              StartsWith("f:10001: the limit is 10000"));

  const Config lengthy = config_from(
      "[team_size=2]\n" + repeated("UCC_TL_A_TUNE=" + std::string(40'000, '#') + "\n", 2));
  EXPECT_EQ(complaint_of([&] { lengthy.for_team({.size = 3}); }), "");
  EXPECT_THAT(complaint_of([&] { lengthy.for_team({.size = 2}); }),
              AllOf(StartsWith("f:3: "), HasSubstr("65536")));
}

TEST(ConfigFile, WhatHasNoEffectIsPointedOut) {
  const std::pair<std::string_view, std::string_view> examples[] = {
      {"\nUCC_TL_A_RADXI=2", "Did you mean UCC_TL_A_RADIX?"},
      {"[ppn=2]\nUCC_PATIENCE=2", "no effect in a section"},
      {"\nUCC_UCX_TLS=tcp", "Set it in the environment"},
      {"\n[model=pentium]", "applies to no team"},
      {"\nUCC_TL_A_TUNE=bcast:0 # allreduce:@ring", "is read as a comment"},
  };
  for (const auto& [text, hint] : examples) {
    EXPECT_THAT(warnings_about(text), ElementsAre(AllOf(StartsWith("f:2: "), HasSubstr(hint))));
  }
  const std::string_view upstreams =
      "UCC_TL_A_TUNE=0 # note: slow\n[ppn=2]\nUCC_TL_UCP_ALLREDUCE_KN_RADIX=0-8k:host:8";
  EXPECT_THAT(warnings_about(upstreams), IsEmpty());
  const Config config = config_from(upstreams);
  ASSERT_EQ(config.ignored().size(), 1U);
  EXPECT_EQ(config.ignored()[0].origin, "f:3: UCC_TL_UCP_ALLREDUCE_KN_RADIX");
}

TEST(ConfigFile, RanksWithOtherSectionsDiffer) {
  const auto hash = [](std::string_view text) { return config_from(text).hash(sample_settings); };
  const std::uint64_t one = hash("[ppn=2 nnodes=1]\nUCC_TL_A_RADIX=8");
  EXPECT_EQ(hash("\n[NNODES=1-1 ppn=2]\nUCC_TL_A_RADIX=08"), one);
  EXPECT_NE(hash("[ppn=2 nnodes=2]\nUCC_TL_A_RADIX=8"), one);
  EXPECT_NE(hash("[ppn=2 nnodes=1]\nUCC_TL_A_RADIX=7"), one);
  EXPECT_NE(hash(""), one);
}

TEST(ConfigFile, TheCallersFilesLieUnderTheEnvironment) {
  const auto file_of = [](std::string_view text) {
    std::FILE* file = std::tmpfile();
    fmt::print(file, "{}", text);
    std::fflush(file);
    return std::unique_ptr<std::FILE, int (*)(std::FILE*)>(file, std::fclose);
  };
  const auto path_of = [](const auto& file) {
    return fmt::format("/dev/fd/{}", fileno(file.get()));
  };
  const auto first =
      file_of("MY_UCC_TLS=shm\nUCC_TLS=self\nMY_UCC_SETUP_TIMEOUT=1\nUCC_TL_SHM_KN_RADIX=2\n");
  const auto second = file_of("UCC_SETUP_TIMEOUT=2\nUCC_TL_SHM_KN_RADIX=3\n");

  ucc_lib_config_h lib_config = nullptr;
  setenv("UCC_SETUP_TIMEOUT", "9", 1);
  ASSERT_EQ(ucc_lib_config_read("MY", path_of(first).c_str(), &lib_config), UCC_OK);
  unsetenv("UCC_SETUP_TIMEOUT");
  ucc_lib_h lib = nullptr;
  const ucc_lib_params_t params{};
  ASSERT_EQ(ucc_init(&params, lib_config, &lib), UCC_OK);
  ucc_context_config_h config = nullptr;
  ASSERT_EQ(ucc_context_config_read(lib, path_of(second).c_str(), &config), UCC_OK);
  EXPECT_THAT(
      log_of([&] { ucc_context_config_print(config, stderr, "", UCC_CONFIG_PRINT_CONFIG); }),
      AllOf(HasSubstr("\nUCC_TLS=shm\n"), HasSubstr("\nUCC_SETUP_TIMEOUT=9\n"),
            HasSubstr("\nUCC_TL_SHM_KN_RADIX=3\n")));
  EXPECT_THAT(
      log_of([&] { EXPECT_LT(ucc_lib_config_read("", "/no/such/file", &lib_config), UCC_OK); }),
      HasSubstr("/no/such/file"));
  ucc_context_config_release(config);
  ucc_finalize(lib);
  ucc_lib_config_release(lib_config);
}

TEST(TeamShape, ItHoldsWhatAllMembersShare) {
  const Cpu rome = identify_cpu("AuthenticAMD", 0x17, 0x31);
  const Cpu milan = identify_cpu("AuthenticAMD", 0x19, 0x01);
  const auto fits = [](std::string_view heading, const std::vector<Location>& members) {
    std::vector<const Location*> locations;
    std::vector<std::uint64_t> nodes;
    for (const Location& member : members) {
      locations.push_back(&member);
      nodes.push_back(member.node);
    }
    return TeamFilter(heading).matches(shape_of(locations, Grouping(nodes)));
  };
  const Location first{.node = 1, .socket = 0, .cpu = rome};
  const std::vector<Location> unequal{
      first, first, {.node = 1, .socket = 1, .cpu = rome}, {.node = 2, .socket = 0, .cpu = milan}};
  EXPECT_TRUE(fits("vendor=amd team_size=4 ppn=1-3 sock=1-2 nnodes=2", unequal));
  for (const std::string_view heading :
       {"model=rome", "model=milan", "ppn=3", "ppn=1", "sock=2", "vendor=intel"}) {
    EXPECT_FALSE(fits(heading, unequal)) << heading;
  }
  EXPECT_TRUE(fits("model=rome sock=2", {first, first}));
  EXPECT_FALSE(fits("sock=1-inf", {first, {.node = 1}}));
  EXPECT_TRUE(fits("vendor=intel model=skylake", {{.cpu = identify_cpu("GenuineIntel", 6, 0x55)}}));
  EXPECT_TRUE(fits("vendor=nvidia model=grace", {{.cpu = identify_cpu("0x41", 0, 0xd4f)}}));
  EXPECT_TRUE(fits("vendor=intel model=unknown", {{.cpu = identify_cpu("GenuineIntel", 6, 0)}}));
}

// A section that sets the radix and a TUNE line to its own number.
struct Section {
  std::optional<Interval> ranks;
  std::optional<Interval> nodes;

  int conditions() const { return int{ranks.has_value()} + int{nodes.has_value()}; }
  bool fits(const TeamShape& shape) const {
    return ranks.value_or(Interval{}).holds(shape.size) &&
           nodes.value_or(Interval{}).holds(shape.nodes);
  }
};

// A writer that spells a file in one of the many ways that mean the same.
class ConfigWriter {
 public:
  explicit ConfigWriter(Random& random)
      : random_(random), text_(random.pick({"", "\xEF\xBB\xBF"})) {}

  void section(const Section& section, std::size_t number) {
    line(fmt::format("[{}{}{}{}]", condition("team_size", section.ranks),
                     random_.pick({" ", ", ", "\t"}), condition("nnodes", section.nodes), gap()));
    for (const std::string_view name : {"UCC_TL_A_RADIX", "UCC_TL_A_TUNE"}) {
      line(fmt::format("{0}{1}{2}={2}{3}{4}{3}", random_.pick({"", "", "export "}), any_case(name),
                       gap(), random_.pick({"", "", "'", "\""}), number));
    }
  }

  const std::string& text() const { return text_; }

 private:
  const char* gap() { return random_.pick({"", "", " ", " \t "}); }
  std::string any_case(std::string_view word) {
    return random_.one_in(2) ? lower(word) : upper(word);
  }

  std::string condition(std::string_view key, std::optional<Interval> range) {
    return range ? fmt::format("{0}{1}={1}{2}{1}-{1}{3}", any_case(key), gap(), range->first,
                               range->last)
                 : "";
  }

  void line(const std::string& content) {
    text_ += fmt::format("{}{}{}{}", gap(), content,
                         random_.pick({"", " ", " # a 'note'", "\t; [ppn=1]"}),
                         random_.pick({"\n", "\r\n", "\r", "\n\n", "\n# UCC_TL_A_RADIX=0\n"}));
  }

  Random& random_;
  std::string text_;
};

std::vector<Section> random_sections(Random& random) {
  // Each section's first bound is its own, so that no two have the same heading.
  std::vector<Section> sections(1 + random.below(6));
  for (std::size_t place = 1; place < sections.size(); ++place) {
    const Interval own{place, place + random.below(6)};
    const auto other =
        random.one_in(2) ? std::optional(Interval{0, random.below(8)}) : std::nullopt;
    sections[place] = random.one_in(2) ? Section{own, other} : Section{other, own};
  }
  return sections;
}

TEST(ConfigFile, HoweverItIsTypedTheNarrowestAndLatestLineWins) {
  Random random(1);
  for (int checked_call = 0; checked_call < 2000; ++checked_call) {
    const std::vector<Section> sections = random_sections(random);
    ConfigWriter typist(random);
    for (std::size_t place = 0; place < sections.size(); ++place) {
      typist.section(sections[place], place);
    }
    const TeamShape shape{.size = Rank(1 + random.below(8)), .nodes = Rank(1 + random.below(8))};
    std::string expected;  // The sections' numbers, with the winner last.
    for (int conditions = 0; conditions <= 2; ++conditions) {
      for (std::size_t place = 0; place < sections.size(); ++place) {
        if (sections[place].conditions() == conditions && sections[place].fits(shape)) {
          expected += std::to_string(place);
        }
      }
    }
    const Config config = config_from(typist.text()).for_team(shape);
    std::string layers = config.get(tune);
    for (const FileLine& layer : config.entry(tune).layers) {
      layers += layer.value;
    }
    ASSERT_EQ(layers, expected) << typist.text();
    ASSERT_EQ(std::to_string(config.get(radix)), expected.substr(expected.size() - 1))
        << typist.text();
  }
}

// Returns the share of random joinings of `pieces` that `check` accepted.
double share_accepted(std::span<const std::string_view> pieces, bool (*check)(std::string_view)) {
  constexpr int checked_calls = 4000;
  Random random(2);
  int accepted = 0;
  for (int checked_call = 0; checked_call < checked_calls; ++checked_call) {
    std::string text;
    for (auto count = 1 + random.below(6); count > 0; --count) {
      text += random.pick(pieces);
    }
    accepted += check(text) ? 1 : 0;
  }
  return static_cast<double>(accepted) / checked_calls;
}

TEST(ConfigFile, AnyTextLoadsOrIsRefusedByLine) {
  const std::string_view pieces[] = {"\nUCC_TL_A_TUNE=",
                                     "\nUCC_TL_A_RADIX=",
                                     "\nUCC_LOG_FILE=",
                                     "\n[ppn=2]",
                                     "\n[",
                                     "]",
                                     "model=x",
                                     "7",
                                     " ",
                                     "\"",
                                     "'",
                                     "#",
                                     " ;",
                                     "\r",
                                     "\xff"};
  EXPECT_NEAR(share_accepted(pieces, check_file_properties), 0.5, 0.45);
}

TEST(Tuning, AnyAcceptedRulesGiveATableThatAgreesWithThem) {
  const std::string_view pieces[] = {
      "#0-4k:", "#4k-1M,2M-inf:", "#4095-4097:", "allreduce:", "[4-8]:", "cuda:",
      "@ring:", "@old:",          "@kernel:",    "0:",         "inf:",   "#"};
  EXPECT_NEAR(share_accepted(pieces, check_tuning_properties), 0.5, 0.45);
}

}  // namespace
}  // namespace stretto::test
