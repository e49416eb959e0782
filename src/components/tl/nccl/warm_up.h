// The first calls on a communicator, in which NCCL connects its ranks.
#pragma once

#include <optional>

#include "component/call.h"
#include "components/tl/nccl/library.h"

namespace stretto::nccl {

// Runs a message from `sender`, or without one some collectives, and waits for the stream.
void warm_up(const Group& group, std::optional<Rank> sender, Handle handle, CUstream_st* stream);

// It returns once the ranks are connected, and NCCL orders later calls behind its kernel.
void exchange_with_all(Rank ranks, Handle handle, CUstream_st* stream);

}  // namespace stretto::nccl
