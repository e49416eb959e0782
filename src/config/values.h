// The forms that values take in settings and TUNE rules. Each parser takes text in lower case, and
// gives nothing if it is not of that form or does not fit. "inf" is `unlimited`, or infinity.
#pragma once

#include <optional>
#include <string_view>

#include "base/types.h"

namespace stretto {

std::optional<bool> parse_flag(std::string_view text);
std::optional<std::uint64_t> parse_number(std::string_view text);
std::optional<std::uint64_t> parse_bytes(std::string_view text);
std::optional<double> parse_seconds(std::string_view text);

// The place of `word` in `words`.
std::optional<std::size_t> find_word(std::string_view word,
                                     std::span<const std::string_view> words);

}  // namespace stretto
