#include "components/tl/cuda/block_cache.h"

#include <algorithm>
#include <bit>

namespace stretto::gpu {

BlockCache::~BlockCache() {
  for (const std::vector<std::byte*>& blocks : idle_) {
    for (std::byte* block : blocks) {
      place_ == Place::device ? cudaFree(block) : cudaFreeHost(block);
    }
  }
}

BlockCache::Block BlockCache::take(std::size_t bytes) {
  const unsigned order = std::bit_width(std::max(bytes, 4 * kib) - 1);
  std::vector<std::byte*>& idle = idle_[order];
  void* data = nullptr;
  if (idle.empty()) {
    const std::size_t rounded = std::size_t{1} << order;
    check(place_ == Place::device ? cudaMalloc(&data, rounded) : cudaMallocHost(&data, rounded),
          fmt::format("allocating {} bytes for the GPU", rounded));
  } else {
    data = idle.back();
    idle.pop_back();
  }
  return {static_cast<std::byte*>(data), {this, order}};
}

}  // namespace stretto::gpu
