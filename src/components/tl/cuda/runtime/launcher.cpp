#include "components/tl/cuda/runtime/launcher.h"

#include <array>

namespace stretto::gpu {

void launch_kernel(const void* kernel, const void* params, const LaunchShape& shape,
                   cudaStream_t stream) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (shape.starts_early) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  // In the default domain, the fences of the program's kernels would wait for our remote writes.
  if (shape.in_remote_domain) {
    attributes[count].id = cudaLaunchAttributeMemSyncDomain;
    attributes[count++].val.memSyncDomain = cudaLaunchMemSyncDomainRemote;
  }
  const cudaLaunchConfig_t config{shape.blocks, shape.threads,     shape.shared_bytes,
                                  stream,       attributes.data(), count};
  void* arguments = const_cast<void*>(params);
  check(cudaLaunchKernelExC(&config, kernel, &arguments), "launching a kernel");
}

bool Launcher::launch(const void* kernel, const void* params, const LaunchShape& shape,
                      cudaStream_t stream, cudaEvent_t done) {
  const std::optional<Capture> capture = capture_of(stream);
  const std::lock_guard held(mutex_);
  order_.before_work(stream, capture);
  if (kernel != nullptr) {
    launch_kernel(kernel, params, shape, stream);
  }
  if (shape.is_last) {
    order_.after_work(stream, capture, done);
  }
  if (capture) {
    overlappable_ = shape.plans != nullptr ? capture_of(stream) : std::nullopt;
    planned_routes_ = shape.plans;
  }
  return !capture;
}

bool Launcher::follows_plan(cudaStream_t stream, const void* routes) const {
  const std::optional<Capture> capture = capture_of(stream);
  if (!capture) {
    return false;
  }
  const std::lock_guard held(mutex_);
  return overlappable_ && planned_routes_ == routes && capture->id == overlappable_->id &&
         capture->last_node != nullptr && capture->last_node == overlappable_->last_node;
}

Event EventPool::take() {
  if (idle_.empty()) {
    return make_event();
  }
  Event event = std::move(idle_.back());
  idle_.pop_back();
  return event;
}

}  // namespace stretto::gpu
