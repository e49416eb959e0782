#pragma once

#include <string>
#include <string_view>

#include "base/types.h"

namespace stretto {

// The whole of a UTF-8 file, without its byte-order mark. It reads no further than the limit.
STRETTO_EXPORT std::string read_text_file(const std::string& path, std::size_t most_mebibytes);

// Removes the first line from `text`, and returns it trimmed. It may end in LF, CR or both.
STRETTO_EXPORT std::string_view take_line(std::string_view& text);

}  // namespace stretto
