#pragma once

#include <array>
#include <vector>

#include "components/tl/cuda/runtime.h"

namespace stretto::gpu {

// Device or pinned memory that is reused and not freed, since freeing waits for every kernel.
class BlockCache : Pinned {
 public:
  struct GiveBack {
    void operator()(std::byte* data) const { cache->idle_[order].push_back(data); }

    BlockCache* cache;
    unsigned order;
  };
  using Block = std::unique_ptr<std::byte, GiveBack>;

  enum class Place : std::uint8_t { device, pinned_host };

  explicit BlockCache(Place place) : place_(place) {}
  ~BlockCache();

  Block take(std::size_t bytes);
  static std::size_t bytes_of(const Block& block) {
    return std::size_t{1} << block.get_deleter().order;
  }

 private:
  Place place_;
  std::array<std::vector<std::byte*>, 64> idle_;  // By the logarithm of their size.
};

}  // namespace stretto::gpu
