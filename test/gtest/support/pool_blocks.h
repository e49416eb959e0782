// A program that links pool_blocks.cpp sees the blocks that the library's pools allocate. Nothing
// else in a call uses the aligned operator new.
#pragma once

#include <cstddef>

namespace stretto::test {

// Both are for the calling thread.
extern thread_local std::size_t pool_bytes_allocated;
extern thread_local std::size_t shortest_refused_pool_block;  // At first none is refused.

}  // namespace stretto::test
