// What the expert-parallel benchmark and tests need of CUDA. In a build without it, all of it
// fails.
#pragma once

#include <functional>
#include <memory>

#include "base/types.h"

namespace stretto::perf::ep {

// Device memory that lies in several physical allocations, however short it is.
std::shared_ptr<void> allocate_chunked(std::size_t bytes);

// Captures the work that `enqueue` puts on `stream`, and returns a function that replays it there.
std::function<void()> capture(void* stream, const std::function<void()>& enqueue);

}  // namespace stretto::perf::ep
