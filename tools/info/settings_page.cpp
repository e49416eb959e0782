#include "info/settings_page.h"

#include <map>

#include "base/text.h"

namespace stretto::info {
namespace {

constexpr std::string_view introduction = R"(# Settings

`ucc_info --markdown` writes this page. Each setting is an environment variable. The same name
after a program's own prefix, such as `OMPI_UCC_TLS` under Open MPI, wins over the plain one.
`ucc_info -c` shows the values in force.

A setting marked *team-wide* must be equal on all ranks, or team creation fails. One marked
*hidden* is meant for tests, and only `ucc_info -ca` lists it.
)";

// Text that stays text inside a table's cell.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    if (std::string_view("|<*\\").find(letter) != std::string_view::npos) {
      result += '\\';
    }
    result += letter == '\n' ? ' ' : letter;
  }
  return result;
}

// "tl/shm" for TL_SHM_TUNE. The core's heading sorts first.
std::string section_of(std::string_view name) {
  const auto words = split(name, '_');
  const bool of_component = words.size() > 2 && (words[0] == "TL" || words[0] == "MC");
  return of_component ? lower(fmt::format("{}/{}", words[0], words[1])) : "Core";
}

std::string row_of(const Setting& setting) {
  return fmt::format("| `UCC_{}` | {} | {} | {}{}{} |\n", setting.name,
                     setting.fallback.empty() ? "empty" : fmt::format("`{}`", setting.fallback),
                     escaped(describe_values(setting)), escaped(setting.help),
                     setting.rules.team_wide ? " *Team-wide.*" : "",
                     setting.rules.hidden ? " *Hidden.*" : "");
}

}  // namespace

void print_settings_page(const Registry& registry) {
  const Config config = registry.default_config();
  std::map<std::string, std::string> sections;
  for (const auto& [name, entry] : config.entries()) {
    sections[section_of(name)] += row_of(*entry.setting);
  }
  fmt::print("{}", introduction);
  for (const auto& [heading, rows] : sections) {
    fmt::print("\n## {}\n\n| Variable | Default | Values | Meaning |\n|---|---|---|---|\n{}",
               heading, rows);
  }
}

}  // namespace stretto::info
