// What a proxy makes of commands that it cannot carry out, and of its threads' complaints.
#pragma once

#include "proxy/site.h"

namespace stretto::proxy {

// Fails unless both ends of a put or a get lie inside their regions.
void check_ranges(const Site& site, const fifo::Command& command);

[[noreturn]] void fail_with_complaint(const Site& site, Word complaint);

}  // namespace stretto::proxy
