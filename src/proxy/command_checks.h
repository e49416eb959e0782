// Validation of commands, and the messages for errors that device threads report.
#pragma once

#include "proxy/proxy_state.h"

namespace stretto::proxy {

// Fails unless both ends of a put or a get lie inside their regions.
void check_ranges(const ProxyState& state, const fifo::Command& command);

[[noreturn]] void fail_with_device_error(const ProxyState& state, Word device_error);

}  // namespace stretto::proxy
