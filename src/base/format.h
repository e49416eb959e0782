// {fmt}, with what differs between its versions.
#pragma once

#include <fmt/format.h>

namespace stretto {

// The text of a checked format string. {fmt} 9 has only the conversion, which 12 deprecates.
template <class Format>
fmt::string_view format_text(const Format& format) {
#if FMT_VERSION >= 100000
  return format.get();
#else
  return format;
#endif
}

}  // namespace stretto
