#include "components/tl/cuda/imports.h"

#include "components/tl/cuda/kernel_task.h"

namespace stretto::gpu {

void Imports::read(const Note& request) {
  const Name name{request.sender, request.subject};
  if (request.kind == Note::Kind::close) {
    to_close_.push_back(name);
    return;
  }
  void* address = nullptr;
  const cudaError_t result =
      cudaIpcOpenMemHandle(&address, request.handle, cudaIpcMemLazyEnablePeerAccess);
  if (result == cudaSuccess) {
    opened_.emplace(name, Opened(address));
  } else {
    address = nullptr;
    log_.info("cannot map a buffer of {}: {}", team_.describe(request.sender),
              cudaGetErrorString(result));
  }
  postbox_.send(team_, request.sender,
                {.kind = Note::Kind::opened,
                 .subject = request.subject,
                 .address = reinterpret_cast<std::uintptr_t>(address)});
}

// Closing waits for every kernel of the process. So it has a thread of its own, and starts only
// when no request waits for a peer, which may be waiting for this rank's next launch.
void Imports::tend() {
  if (closer_.valid() && closer_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    closer_.get();
    for (const auto& [owner, id] : std::exchange(closing_, {})) {
      postbox_.send(team_, owner, {Note::Kind::closed, id});
    }
  }
  if (to_close_.empty() || closer_.valid() || KernelTask::any_is_running()) {
    return;
  }
  closing_ = std::exchange(to_close_, {});
  std::vector<Opened> doomed;
  for (const Name& name : closing_) {
    if (auto node = opened_.extract(name)) {
      doomed.push_back(std::move(node.mapped()));
    }
  }
  closer_ = std::async(std::launch::async, [this, doomed = std::move(doomed)]() mutable {
    const PrimaryContext::Entered entered(context_);
    doomed.clear();
  });
}

}  // namespace stretto::gpu
