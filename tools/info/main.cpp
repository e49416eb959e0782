// ucc_info: what this build of Stretto holds, and how it is configured.
#include <getopt.h>
#include <stretto/version.h>
#include <ucc/api/ucc.h>

#include <array>
#include <cstdio>

#include "base/text.h"
#include "build_config.h"
#include "core/registry.h"
#include "info/settings_page.h"

namespace stretto::info {
namespace {

constexpr std::string_view usage = R"(Usage: ucc_info OPTION...
  -v          Versions, and the components that were loaded
  -b          What configure defined, and those components
  -c          Settings as NAME=value, with the environment applied
  -a          The same, with the hidden ones
  -f          The same, with help
  -s          Default scores
  -A          Algorithms, by the numbers and names that TUNE rules take
  --markdown  The settings reference as a Markdown page
  -h          This help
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

void print_settings(const Registry& registry, bool with_help, bool with_hidden) {
  Config config = registry.default_config();
  config.read_environment("");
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

void print_all(std::string_view flags) {
  const auto asked = [&](std::string_view any) { return flags.find_first_of(any) != flags.npos; };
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
    print_settings(registry, asked("f"), asked("a"));
  }
  if (asked("s")) {
    print_scores(registry);
  }
  if (asked("A")) {
    for (const KnownTransport& known : registry.transports()) {
      print_algorithms(known.transport);
    }
  }
  if (asked("M")) {
    print_settings_page(registry);
  }
}

// A letter for each option, or '?' for one that getopt has complained of.
std::string read_flags(int argc, char** argv) {
  constexpr std::array<option, 3> long_options{
      {{"markdown", no_argument, nullptr, 'M'}, {"help", no_argument, nullptr, 'h'}, {}}};
  std::string flags;
  for (int flag = 0; (flag = getopt_long(argc, argv, "vbcafsAh", long_options.data(), {})) != -1;) {
    flags += static_cast<char>(flag);
  }
  if (optind < argc) {
    fmt::print(stderr, "ucc_info: '{}' is not an option\n", argv[optind]);
    flags += '?';
  }
  return flags;
}

}  // namespace
}  // namespace stretto::info

int main(int argc, char** argv) {
  using namespace stretto::info;
  const std::string flags = read_flags(argc, argv);
  if (flags.empty() || flags.find('?') != flags.npos) {
    fmt::print(stderr, "{}", usage);
    return 2;
  }
  if (flags.find('h') != flags.npos) {
    fmt::print("{}", usage);
    return 0;
  }
  try {
    print_all(flags);
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "ucc_info: {}\n", error.what());
    return 1;
  }
}
