#include "config/config.h"

#include <unistd.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "config/upstream.h"

namespace stretto {
namespace {

std::uint64_t meaning_of(const Config::Entry& entry) {
  return meaning_of(*entry.setting, entry.value, entry.origin);
}

}  // namespace

Config::Config(std::span<const Setting* const> settings) {
  for (const Setting* setting : settings) {
    entries_.emplace(setting->name, Entry{setting, std::string(setting->fallback), {}});
  }
}

void Config::read_environment(std::string_view prefix) {
  prefix_ = prefix;
  std::vector<std::string> starts{"UCC_"};
  if (!prefix.empty()) {
    starts.push_back(fmt::format("{}_UCC_", prefix));
  }
  for (const std::string& start : starts) {
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string_view assignment = *entry;
      const std::size_t equals = assignment.find('=');
      if (assignment.starts_with(start) && equals != std::string_view::npos) {
        const std::string_view variable = assignment.substr(0, equals);
        const std::string_view name = variable.substr(start.size());
        if (!is_for_ucx(name) && !set(name, assignment.substr(equals + 1), variable)) {
          Logger().warn("{}", describe_unknown(shortened(variable), name));
        }
      }
    }
  }
}

bool Config::set(std::string_view name, std::string_view value, std::string_view origin) {
  Entry* const entry = find(name);
  if (entry == nullptr) {
    return ignore(name, origin);
  }
  meaning_of(*entry->setting, value, origin);
  *entry = {entry->setting, std::string(trim(value)), std::string(origin), {}, true};
  return true;
}

Config::Entry* Config::find(std::string_view name) {
  auto found = entries_.find(name);
  if (found == entries_.end()) {
    found = entries_.find(as_transport_setting(name));
  }
  return found == entries_.end() ? nullptr : &found->second;
}

bool Config::ignore(std::string_view name, std::string_view origin) {
  if (is_upstream_setting(name) || is_for_ucx(name) || belongs_to_absent_transport(name)) {
    ignored_.push_back({std::string(name), std::string(origin)});
    return true;
  }
  return names_the_install(name);
}

bool Config::belongs_to_absent_transport(std::string_view name) const {
  const std::string_view prefix = upstream_transport_prefix(name);
  const auto first = entries_.lower_bound(prefix);
  return !prefix.empty() && (first == entries_.end() || !first->first.starts_with(prefix));
}

std::string Config::describe_unknown(std::string_view origin, std::string_view name) const {
  std::vector<std::string_view> names;
  names.reserve(entries_.size());
  for (const auto& [known, entry] : entries_) {
    names.push_back(known);
  }
  const std::string_view guess = nearest(upper(name), names);
  return fmt::format("{} is not a setting, and has no effect. {}", origin,
                     guess.empty() ? "`ucc_info -c` lists the settings."
                                   : fmt::format("Did you mean UCC_{}?", guess));
}

bool Config::get(const FlagSetting& setting) const { return meaning_of(entry(setting)) != 0; }
std::uint64_t Config::get(const NumberSetting& setting) const { return meaning_of(entry(setting)); }
std::uint64_t Config::get(const BytesSetting& setting) const { return meaning_of(entry(setting)); }
std::size_t Config::get(const ChoiceSetting& setting) const { return meaning_of(entry(setting)); }
double Config::get(const SecondsSetting& setting) const {
  return std::bit_cast<double>(meaning_of(entry(setting)));
}

const Config::Entry& Config::entry(const Setting& setting) const {
  const auto found = entries_.find(setting.name);
  if (found == entries_.end()) {
    fail(UCC_ERR_NOT_FOUND, "no component lists UCC_{} among its settings", setting.name);
  }
  return found->second;
}

std::uint64_t Config::hash(std::span<const Setting* const> settings) const {
  std::uint64_t hash = 0;
  for (const Setting* setting : settings) {
    if (setting->rules.team_wide) {
      hash = mix(hash, meaning_of(entry(*setting)));
      for (const FileLine& layer : entry(*setting).layers) {
        hash = mix(mix(hash, layer.teams.text()), meaning_of(*setting, layer.value, layer.origin));
      }
    }
  }
  return hash;
}

void Config::print(std::FILE* stream, bool with_help, bool with_hidden) const {
  std::string sections;
  for (const auto& [name, entry] : entries_) {
    if (entry.setting->rules.hidden && !with_hidden) {
      continue;
    }
    if (with_help) {
      fmt::print(stream, "\n# {}\n# Takes {}.\n", entry.setting->help,
                 describe_values(*entry.setting));
    }
    fmt::print(stream, "UCC_{}={}\n", name,
               entry.outranks_files ? entry.value : quoted_for_file(entry.value));
    for (const FileLine& layer : entry.layers) {
      sections += fmt::format("\n[{}]\nUCC_{}={}\n", layer.teams.text(), name,
                              quoted_for_file(layer.value));
    }
  }
  fmt::print(stream, "{}", sections);
}

}  // namespace stretto
