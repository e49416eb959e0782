#include "perf/number.h"

#include "base/error.h"
#include "base/text.h"
#include "config/values.h"

namespace stretto::perf {

std::uint64_t parse_number(std::string_view text, std::string_view what, std::uint64_t least,
                           std::uint64_t most) {
  const std::optional<std::uint64_t> value = parse_bytes(lower(text));
  if (!value || *value < least || *value > most) {
    fail(UCC_ERR_INVALID_PARAM, "{} takes a whole number from {} to {}, not '{:.40}'", what, least,
         most, text);
  }
  return *value;
}

}  // namespace stretto::perf
