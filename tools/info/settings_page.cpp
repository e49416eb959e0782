#include "info/settings_page.h"

#include <map>
#include <utility>

#include "base/text.h"
#include "config/upstream.h"

namespace stretto::info {
namespace {

constexpr std::string_view introduction = R"(# Settings

`ucc_info --markdown` writes this page. Each setting is an environment variable, or a line of
[ucc.conf](tuning.md#uccconf). The same name after a program's own prefix, such as `OMPI_UCC_TLS`
under Open MPI, wins over the plain one. `ucc_info -c` shows the values in force.

A setting marked *team-wide* must be equal on all ranks, or team creation fails. One marked
*per-team* may stand in a section of ucc.conf. One marked *hidden* is meant for tests, and only
`ucc_info -ca` lists it.
)";

constexpr std::string_view upstream_introduction = R"(
## Upstream's settings that have no effect

These are accepted, so that an environment or a ucc.conf that was written for upstream UCC loads. So
are all settings of `TL_RCCL`, `TL_SHARP` and any transport that this install lacks.
`ucc_info -c` lists those that were given. Each name follows `UCC_`.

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
  return fmt::format("| `UCC_{}` | {} | {} | {}{}{}{} |\n", setting.name,
                     setting.fallback.empty() ? "empty" : fmt::format("`{}`", setting.fallback),
                     escaped(describe_values(setting)), escaped(setting.help),
                     setting.rules.team_wide ? " *Team-wide.*" : "",
                     setting.rules.per_team ? " *Per-team.*" : "",
                     setting.rules.hidden ? " *Hidden.*" : "");
}

std::string list_ignored(const Config& config) {
  constexpr std::size_t width = 100;
  std::string text;
  std::string line;
  for (const std::string& name : upstream_settings()) {
    if (config.entries().contains(name) || config.entries().contains(as_transport_setting(name))) {
      continue;
    }
    if (line.size() + name.size() + 3 > width) {
      text += std::exchange(line, "") + "\n";
    }
    line += fmt::format("{}`{}`", line.empty() ? "" : " ", name);
  }
  return text + line + "\n";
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
  fmt::print("{}{}", upstream_introduction, list_ignored(config));
}

}  // namespace stretto::info
