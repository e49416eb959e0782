#include "config/values.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/text.h"

namespace stretto {
namespace {

// Reads a number from the front of `text`, and leaves its unit there.
template <class T>
std::optional<T> take_number(std::string_view& text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{}) {
    return std::nullopt;
  }
  text = trim(text.substr(end - text.data()));
  return value;
}

}  // namespace

std::optional<std::size_t> find_word(std::string_view word,
                                     std::span<const std::string_view> words) {
  const auto found = std::find(words.begin(), words.end(), word);
  return found == words.end() ? std::nullopt : std::optional<std::size_t>(found - words.begin());
}

std::optional<bool> parse_flag(std::string_view text) {
  constexpr auto words = std::to_array<std::string_view>(
      {"n", "y", "no", "yes", "0", "1", "off", "on", "false", "true"});
  const auto place = find_word(text, words);
  return place ? std::optional(*place % 2 == 1) : std::nullopt;
}

std::optional<std::uint64_t> parse_number(std::string_view text) {
  if (text == "inf") {
    return unlimited;
  }
  const auto value = take_number<std::uint64_t>(text);
  return text.empty() ? value : std::nullopt;
}

std::optional<std::uint64_t> parse_bytes(std::string_view text) {
  if (text == "inf") {
    return unlimited;
  }
  constexpr auto units = std::to_array<std::string_view>(
      {"", "b", "b", "k", "kb", "kib", "m", "mb", "mib", "g", "gb", "gib", "t", "tb", "tib"});
  const auto value = take_number<std::uint64_t>(text);
  const auto unit = find_word(text, units);
  if (!value || !unit) {
    return std::nullopt;
  }
  const std::size_t shift = 10 * (*unit / 3);
  return *value <= unlimited >> shift ? std::optional(*value << shift) : std::nullopt;
}

std::optional<Interval> parse_interval(std::string_view text) {
  const std::size_t dash = text.find('-');
  const auto first = parse_number(trim(text.substr(0, dash)));
  const auto last =
      dash == std::string_view::npos ? first : parse_number(trim(text.substr(dash + 1)));
  return first && last ? std::optional(Interval{*first, *last}) : std::nullopt;
}

std::optional<double> parse_seconds(std::string_view text) {
  constexpr auto units = std::to_array<std::string_view>({"", "s", "ms", "us", "m"});
  constexpr std::array factors{1.0, 1.0, 1e-3, 1e-6, 60.0};
  const auto value = take_number<double>(text);
  const auto unit = find_word(text, units);
  return value && *value >= 0 && unit ? std::optional(*value * factors[*unit]) : std::nullopt;
}

}  // namespace stretto
