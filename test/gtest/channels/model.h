// A device and a network that do the worst that their interfaces allow.
#pragma once

#include <optional>

#include "channels/model_nic.h"

namespace stretto::test {

// From now on, channels on "CUDA" memory use the model, whose host memory passes for that kind.
// Without a kind they use the real thing.
void use_model(std::optional<MemoryKind> kind);
std::unique_ptr<proxy::Device> open_model_device();
// How many the model has made in this process.
std::size_t copies_of_one_byte();

// From now on, channels have that NIC, on the model and on a GPU. Its writes reach the model's
// memory only when they are flushed, which the model can do if it `orders_writes`.
void use_nic(Nic nic, bool orders_writes = true);

}  // namespace stretto::test
