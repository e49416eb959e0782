// Facts about this process that come from the system.
#pragma once

#include <string>

#include "base/types.h"

namespace stretto {

std::string host_name();

// A number that no other process draws, a forked one included.
STRETTO_EXPORT std::uint64_t random_id();

}  // namespace stretto
