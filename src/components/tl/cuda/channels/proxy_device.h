#pragma once

#include "core/proxy_device.h"

namespace stretto::gpu {

// The GPU with that number, as a proxy uses it.
std::unique_ptr<proxy::Device> open_proxy_device(int ordinal);

}  // namespace stretto::gpu
