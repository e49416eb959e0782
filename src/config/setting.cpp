#include "config/setting.h"

#include <bit>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "config/values.h"

namespace stretto {
namespace {

std::optional<std::uint64_t> parse(const Setting& setting, std::string_view value) {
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
    case ValueKind::choice: {
      const std::vector<std::string_view> choices = split(setting.rules.choices, ',');
      const std::optional<bool> flag = parse_flag(text);
      const auto named = find_word(text, choices);
      return named || !flag ? named : find_word(*flag ? "y" : "n", choices);
    }
    case ValueKind::text:
      break;
  }
  return hash_of(std::string_view(text));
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

std::uint64_t meaning_of(const Setting& setting, std::string_view value, std::string_view origin) {
  require(value.size() <= longest_value, "{} has {} characters, and the limit is {}", origin,
          value.size(), longest_value);
  const auto meaning = parse(setting, trim(value));
  if (!meaning) {
    fail(UCC_ERR_INVALID_PARAM, "{}: '{}' is not valid. It takes {}", origin,
         shortened(trim(value)), describe_values(setting));
  }
  return *meaning;
}

}  // namespace stretto
