#include "config/config.h"

#include <unistd.h>

#include <bit>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "config/upstream.h"
#include "config/values.h"

namespace stretto {
namespace {

constexpr std::size_t longest_value = 64 * kib;

// A value as 64 bits: itself, a double's bits, a choice's index, or a hash of text.
std::optional<std::uint64_t> meaning_of(const Setting& setting, std::string_view value) {
  const std::string text = lower(value);
  if (setting.rules.automatic && text == "auto") {
    return 0;
  }
  const auto within_limits = [&](std::optional<std::uint64_t> number) {
    return number >= setting.rules.least && number <= setting.rules.most ? number : std::nullopt;
  };
  switch (setting.kind) {
    case ValueKind::flag:
      return parse_flag(text);
    case ValueKind::number:
      return within_limits(parse_number(text));
    case ValueKind::bytes:
      return within_limits(parse_bytes(text));
    case ValueKind::seconds: {
      const auto seconds = parse_seconds(text);
      return seconds ? std::optional(std::bit_cast<std::uint64_t>(*seconds)) : std::nullopt;
    }
    case ValueKind::choice:
      return find_word(text, split(setting.rules.choices, ','));
    case ValueKind::text:
      break;
  }
  return hash_of(std::string_view(text));
}

std::uint64_t meaning_of(const Config::Entry& entry) {
  return meaning_of(*entry.setting, entry.value).value();
}

std::string describe_limits(const SettingRules& rules) {
  if (rules.most != unlimited) {
    return fmt::format(" from {} to {}", rules.least, rules.most);
  }
  return rules.least > 0 ? fmt::format(" of at least {}", rules.least) : "";
}

}  // namespace

std::string describe_values(const Setting& setting) {
  const std::string automatic = setting.rules.automatic ? ", or auto" : "";
  switch (setting.kind) {
    case ValueKind::flag:
      return "y or n" + automatic;
    case ValueKind::number:
      return "a number" + describe_limits(setting.rules) + automatic;
    case ValueKind::bytes:
      return "a size in bytes" + describe_limits(setting.rules) + " (such as 4k or 1M)" + automatic;
    case ValueKind::seconds:
      return "a time (such as 30s or 200ms), or inf" + automatic;
    case ValueKind::choice:
      return "one of " + join(split(setting.rules.choices, ',')) + automatic;
    case ValueKind::text:
      break;
  }
  return "text";
}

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
        if (!set(variable.substr(start.size()), assignment.substr(equals + 1), variable)) {
          warn_unknown(variable, variable.substr(start.size()));
        }
      }
    }
  }
}

bool Config::set(std::string_view name, std::string_view value, std::string_view origin) {
  auto found = entries_.find(name);
  if (found == entries_.end()) {
    found = entries_.find(as_transport_setting(name));
  }
  if (found == entries_.end()) {
    return is_upstream_setting(name) || belongs_to_absent_transport(name);
  }
  Entry& entry = found->second;
  require(value.size() <= longest_value, "{} has {} characters, and the limit is {}", origin,
          value.size(), longest_value);
  value = trim(value);
  if (!meaning_of(*entry.setting, value)) {
    fail(UCC_ERR_INVALID_PARAM, "{}: '{}' is not valid. It takes {}", origin, shortened(value),
         describe_values(*entry.setting));
  }
  entry.value = value;
  entry.origin = origin;
  return true;
}

bool Config::belongs_to_absent_transport(std::string_view name) const {
  const std::string_view prefix = upstream_transport_prefix(name);
  const auto first = entries_.lower_bound(prefix);
  return !prefix.empty() && (first == entries_.end() || !first->first.starts_with(prefix));
}

void Config::warn_unknown(std::string_view variable, std::string_view name) const {
  std::vector<std::string_view> names;
  names.reserve(entries_.size());
  for (const auto& [known, entry] : entries_) {
    names.push_back(known);
  }
  const std::string_view guess = nearest(upper(name), names);
  Logger().warn("{} is not a setting, and has no effect. {}", shortened(variable),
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
    }
  }
  return hash;
}

void Config::print(std::FILE* stream, bool with_help, bool with_hidden) const {
  for (const auto& [name, entry] : entries_) {
    if (entry.setting->rules.hidden && !with_hidden) {
      continue;
    }
    if (with_help) {
      fmt::print(stream, "\n# {}\n# Takes {}.\n", entry.setting->help,
                 describe_values(*entry.setting));
    }
    fmt::print(stream, "UCC_{}={}\n", name, entry.value);
  }
}

}  // namespace stretto
