// A device and a network that do the worst that their interfaces allow.
#pragma once

#include <optional>

#include "memory/kind.h"

namespace stretto::test {

// From now on, channels on "CUDA" memory use the model, whose host memory passes for that kind.
// Without a kind they use the real thing.
void use_model(std::optional<MemoryKind> kind);

}  // namespace stretto::test
