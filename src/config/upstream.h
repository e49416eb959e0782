// Upstream UCC's setting names, so that an environment written for it loads without warnings.
// Every name here is without UCC_.
#pragma once

#include <string>
#include <string_view>

namespace stretto {

// Whether upstream has this setting. One that Stretto does not declare has no effect.
bool is_upstream_setting(std::string_view name);

// Such as "TL_CUDA_", if `name` starts like a setting of one of upstream's transports.
std::string_view upstream_transport_prefix(std::string_view name);

// Upstream's layers are transports here, so CL_X_Y stands for TL_X_Y. Empty for other names.
std::string as_transport_setting(std::string_view name);

}  // namespace stretto
