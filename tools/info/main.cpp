// ucc_info: what this build of Stretto holds, and how it is configured.
#include <getopt.h>
#include <stretto/version.h>
#include <ucc/api/ucc.h>

#include <array>
#include <cstdio>

#include "base/error.h"
#include "base/text.h"
#include "build_config.h"
#include "core/registry.h"
#include "core/selector.h"
#include "info/query.h"
#include "info/settings_page.h"

namespace stretto::info {
namespace {

constexpr std::string_view usage = R"(Usage: ucc_info OPTION...
  -v          Versions, and the components that were loaded
  -b          What configure defined, and those components
  -c          Settings as NAME=value, with ucc.conf and the environment applied
  -a          The same, with the hidden ones
  -f          The same, with help
  -s          Default scores
  -A          Algorithms, by the numbers and names that TUNE rules take
  --markdown  The settings reference as a Markdown page
  --prefix P  Also apply the settings P_UCC_*, such as OMPI for Open MPI
  -h          This help

  --explain OPERATION  What would run such a call, and why. These describe the call and its team:
    --size BYTES       The size that TUNE rules compare (0)
    --memory KIND      host, cuda or cuda_managed (host)
    --ranks N          The team's size (2)
    --nodes N          Its nodes, which share the ranks evenly (1)
    --ppn N            Or: the ranks that fill a node before the next is used
    --sock N           Its ranks on each socket (not bound)
    --vendor, --model  Its processors, as sections of ucc.conf name them (this machine's)
    --assume-devices   Count the transports that do not open on this machine
)";

constexpr std::string_view build_defines =
#include "build_defines.h"
    ;

void print_versions() {
  fmt::print("# UCC version={} revision {}\n", ucc_get_version_string(), UCC_GIT_REVISION);
  fmt::print("# Stretto version={}\n", stretto_version());
  fmt::print("# Configured with: {}\n", STRETTO_CONFIGURE_ARGUMENTS);
}

void print_components(const Registry& registry) {
  fmt::print("# Library: {}\n# Components:", registry.library_path());
  for (const KnownTransport& known : registry.transports()) {
    fmt::print(" tl/{}", known.transport.name());
  }
  for (const MemoryComponent* component : registry.memory_components()) {
    fmt::print(" mc/{}", component->name());
  }
  fmt::print("\n");
  for (const std::string& failure : registry.load_failures()) {
    fmt::print("# Not loaded: {}\n", failure);
  }
}

void print_settings(const Config& config, bool with_help, bool with_hidden) {
  for (const std::string& file : config.files()) {
    fmt::print("# Read from {}\n", file);
  }
  for (const Config::Ignored& ignored : config.ignored()) {
    fmt::print("# No effect here: {}\n", ignored.origin);
  }
  config.print(stdout, with_help, with_hidden);
}

// There are no CLs. Their line stays for scripts that read upstream's two.
void print_scores(const Registry& registry) {
  fmt::print("Default CLs scores:\nDefault TLs scores:");
  for (const KnownTransport& known : registry.transports()) {
    fmt::print(" {}={}", known.transport.name(), known.transport.score());
  }
  fmt::print("\n");
}

void print_algorithms(const Transport& transport) {
  fmt::print("tl/{} algorithms:\n", transport.name());
  const auto algorithms = transport.algorithms();
  for (const std::string_view op : op_names) {
    unsigned number = 0;
    for (const Algorithm* algorithm : algorithms) {
      if (name_of(algorithm->op) != op) {
        continue;
      }
      if (number == 0) {
        fmt::print("  {}{}\n", upper(op.substr(0, 1)), op.substr(1));
      }
      fmt::print(
          "    {} : {:>16} : {}{}\n", number++, algorithm->name, algorithm->summary,
          algorithm->runs_as.empty() ? "" : fmt::format(" (runs as {})", algorithm->runs_as));
    }
  }
  fmt::print("\n");
}

// The parsed command line.
struct CommandLine {
  std::string letters;                            // Of the short options.
  std::map<std::string_view, std::string> words;  // The long ones, with their values.
  std::string prefix;
  std::optional<Query> query;
};

void print_all(const CommandLine& command) {
  const auto asked = [&](std::string_view any) {
    return command.letters.find_first_of(any) != any.npos;
  };
  const Registry& registry = Registry::instance();
  if (asked("v")) {
    print_versions();
  }
  if (asked("vb")) {
    print_components(registry);
  }
  if (asked("b")) {
    fmt::print("{}", build_defines);
  }
  if (asked("caf")) {
    const Config config = registry.read_config(command.prefix);
    print_settings(config, asked("f"), asked("a"));
    Selector(config).warn_of_absent_transports(Logger());  // It also checks the TUNE rules.
  }
  if (asked("s")) {
    print_scores(registry);
  }
  if (asked("A")) {
    for (const KnownTransport& known : registry.transports()) {
      print_algorithms(known.transport);
    }
  }
  if (command.words.contains("markdown")) {
    print_settings_page(registry);
  }
  if (command.query) {
    fmt::print("{}", explain(registry.read_config(command.prefix), *command.query));
  }
}

CommandLine read_command_line(int argc, char** argv) {
  constexpr int needs_explain = 2;
  constexpr auto long_options =
      std::to_array<option>({{"help", no_argument, nullptr, 'h'},
                             {"markdown", no_argument},
                             {"prefix", required_argument},
                             {"explain", required_argument},
                             {"size", required_argument, nullptr, needs_explain},
                             {"memory", required_argument, nullptr, needs_explain},
                             {"ranks", required_argument, nullptr, needs_explain},
                             {"nodes", required_argument, nullptr, needs_explain},
                             {"ppn", required_argument, nullptr, needs_explain},
                             {"sock", required_argument, nullptr, needs_explain},
                             {"vendor", required_argument, nullptr, needs_explain},
                             {"model", required_argument, nullptr, needs_explain},
                             {"assume-devices", no_argument, nullptr, needs_explain},
                             {}});
  CommandLine command;
  const char* detail = nullptr;
  int place = 0;
  for (int flag = 0;
       (flag = getopt_long(argc, argv, "vbcafsAh", long_options.data(), &place)) != -1;) {
    require(flag != '?', "these are the options:");
    if (flag > needs_explain) {
      command.letters += static_cast<char>(flag);
    } else {
      command.words[long_options[place].name] = optarg != nullptr ? optarg : "";
      detail = flag == needs_explain ? long_options[place].name : detail;
    }
  }
  require(optind == argc, "'{}' is not an option", argv[optind]);
  command.prefix = command.words["prefix"];
  if (command.words.contains("explain")) {
    command.query = read_query(command.words);
  }
  require(command.query || detail == nullptr, "--{} goes with --explain", detail);
  require(command.query || command.words.contains("markdown") || !command.letters.empty(),
          "say what to print");
  return command;
}

}  // namespace
}  // namespace stretto::info

int main(int argc, char** argv) {
  using namespace stretto::info;
  CommandLine command;
  try {
    command = read_command_line(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "ucc_info: {}\n{}", error.what(), usage);
    return 2;
  }
  if (command.letters.find('h') != std::string::npos) {
    fmt::print("{}", usage);
    return 0;
  }
  try {
    print_all(command);
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "ucc_info: {}\n", error.what());
    return 1;
  }
}
