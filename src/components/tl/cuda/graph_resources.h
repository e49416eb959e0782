#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <set>

#include "components/tl/cuda/launcher.h"

namespace stretto::gpu {

// Keeps what captured kernels use until their graph, and every copy of it, has been destroyed.
class GraphResources : NonMovable {
 public:
  void keep(const Capture& capture, std::shared_ptr<const void> resource);
  void drop_unused();

 private:
  struct Graph {
    // CUDA sets it from a thread of its own, on which nothing else may be done.
    std::shared_ptr<std::atomic<bool>> is_destroyed;
    std::set<std::shared_ptr<const void>> resources;
  };

  std::map<unsigned long long, Graph> graphs_;  // By capture.
};

}  // namespace stretto::gpu
