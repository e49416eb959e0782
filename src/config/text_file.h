#pragma once

#include <string>

#include "base/types.h"

namespace stretto {

// The whole of a UTF-8 file, without its byte-order mark. It reads no further than the limit.
STRETTO_EXPORT std::string read_text_file(const std::string& path, std::size_t most_mebibytes);

}  // namespace stretto
