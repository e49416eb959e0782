// Sends and receives, alone or in a batch.
#pragma once

#include "csrc/call_builder.h"

namespace stretto::python {

// A GPU matches messages in order, and like NCCL ignores their tags.
void add_send(CallBuilder& builder, const at::Tensor& tensor, int receiver, std::int64_t tag);
// Without a sender it takes the first message with that tag from any rank.
void add_receive(CallBuilder& builder, const at::Tensor& tensor, std::optional<int> sender,
                 std::int64_t tag);

// The last step of building: turns the messages of this rank to itself into copies.
void pair_own_messages(CallBuilder& builder);

}  // namespace stretto::python
