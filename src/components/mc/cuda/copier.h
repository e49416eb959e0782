#pragma once

#include "memory/copier.h"

namespace stretto::gpu {

// All contexts of the process share one copier for each GPU.
std::shared_ptr<Copier> copier_of(int device);

}  // namespace stretto::gpu
