// Small helpers for the words of settings and messages.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace stretto {

STRETTO_EXPORT std::string_view trim(std::string_view text);

// The trimmed pieces between separators, without the empty ones.
STRETTO_EXPORT std::vector<std::string_view> split(std::string_view text, char separator);

STRETTO_EXPORT std::string join(std::span<const std::string_view> words);

STRETTO_EXPORT std::string lower(std::string_view text);
STRETTO_EXPORT std::string upper(std::string_view text);

// The candidate fewest typing slips away from `word`, or nothing if none is close.
std::string_view nearest(std::string_view word, std::span<const std::string_view> candidates);

// Cuts a user's text to a length that suits a message.
std::string shortened(std::string_view text);

}  // namespace stretto
