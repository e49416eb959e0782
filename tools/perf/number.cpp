#include "perf/number.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/text.h"

namespace stretto::perf {

std::uint64_t parse_number(std::string_view text, std::string_view what, std::uint64_t least,
                           std::uint64_t most) {
  // Two spellings of each power of 1024.
  constexpr auto units =
      std::to_array<std::string_view>({"", "b", "k", "kb", "m", "mb", "g", "gb"});
  std::uint64_t value = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), value);
  const auto* unit = std::find(units.begin(), units.end(), lower({rest, text.end()}));
  const auto shift = (unit - units.begin()) / 2 * 10;
  require(error == std::errc{} && unit != units.end() && value <= most >> shift &&
              value << shift >= least,
          "{} takes a whole number from {} to {}, not '{:.40}'", what, least, most, text);
  return value << shift;
}

}  // namespace stretto::perf
