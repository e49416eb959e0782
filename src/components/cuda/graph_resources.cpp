#include "components/cuda/graph_resources.h"

namespace stretto::gpu {
namespace {

using Flag = std::shared_ptr<std::atomic<bool>>;

Flag flag_destruction(cudaGraph_t graph) {
  Flag flag = std::make_shared<std::atomic<bool>>(false);
  auto copy = std::make_unique<Flag>(flag);
  const auto raise = [](void* address) {
    **std::unique_ptr<Flag>(static_cast<Flag*>(address)) = true;
  };
  cudaUserObject_t object = nullptr;
  check(cudaUserObjectCreate(&object, copy.get(), raise, 1, cudaUserObjectNoDestructorSync),
        "watching a graph");
  std::ignore = copy.release();
  check(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove), "watching a graph");
  return flag;
}

}  // namespace

void GraphResources::keep(const Capture& capture, std::shared_ptr<const void> resource) {
  if (!graphs_.contains(capture.id)) {
    graphs_.emplace(capture.id, Graph{flag_destruction(capture.graph)});
  }
  graphs_.at(capture.id).resources.insert(std::move(resource));
}

void GraphResources::drop_unused() {
  std::erase_if(graphs_, [](const auto& graph) { return graph.second.is_destroyed->load(); });
}

}  // namespace stretto::gpu
