#include "support/pool_blocks.h"

#include <cstdlib>
#include <new>

#include "base/types.h"

namespace stretto::test {

thread_local std::size_t pool_bytes_allocated = 0;
thread_local std::size_t shortest_refused_pool_block = unlimited;

}  // namespace stretto::test

void* operator new(std::size_t bytes, std::align_val_t alignment) {
  if (bytes >= stretto::test::shortest_refused_pool_block) {
    throw std::bad_alloc();
  }
  const auto boundary = static_cast<std::size_t>(alignment);
  stretto::test::pool_bytes_allocated += bytes;
  void* block = std::aligned_alloc(boundary, stretto::round_up(bytes + (bytes == 0), boundary));
  return block != nullptr ? block : throw std::bad_alloc();
}
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  std::free(block);
}
