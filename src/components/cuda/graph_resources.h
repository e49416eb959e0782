#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <set>

#include "components/cuda/stream_order.h"

namespace stretto::gpu {

// Keeps the resources of captured kernels alive until their graph and all its copies are destroyed.
class GraphResources : NonMovable {
 public:
  void keep(const Capture& capture, std::shared_ptr<const void> resource);
  void drop_unused();
  bool empty() const { return graphs_.empty(); }

 private:
  struct Graph {
    // Set by a callback on CUDA's own thread, on which nothing else may be done.
    std::shared_ptr<std::atomic<bool>> is_destroyed;
    std::set<std::shared_ptr<const void>> resources;
  };

  std::map<unsigned long long, Graph> graphs_;  // By capture id.
};

}  // namespace stretto::gpu
