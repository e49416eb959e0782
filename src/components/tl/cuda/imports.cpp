#include "components/tl/cuda/imports.h"

#include <mutex>
#include <optional>

#include "core/staging/stager.h"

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

// Closing waits for every kernel of the process, and holds up its launches meanwhile. An open
// GPU request may be waiting for one of those, so there must be none.
void Imports::close_if_idle() {
  if (to_close_.empty() || holds != 0 || Stager::holds_a_stream(team_.context())) {
    return;
  }
  for (const Name& name : std::exchange(to_close_, {})) {
    opened_.erase(name);
    log_.debug("unmapped a buffer of rank {}", name.first);
    postbox_.send(team_, name.first, {Note::Kind::closed, name.second});
  }
}

// Replays have no request that could hold the mappings, so from the first capture on a hold stays,
// and is lifted only where the stream has nothing to run.
void Imports::close_before_post(cudaStream_t stream, bool is_captured) {
  constexpr std::uint32_t posts_per_look = 16;
  static std::mutex mutex;
  static std::optional<Hold> for_replays;
  static std::uint32_t posts = 0;
  const std::lock_guard held(mutex);
  if (!for_replays && is_captured) {
    for_replays.emplace();
  } else if (!for_replays) {
    close_if_idle();
  } else if (!is_captured && ++posts % posts_per_look == 0 &&
             cudaStreamQuery(stream) == cudaSuccess) {
    for_replays.reset();
    close_if_idle();
    for_replays.emplace();
  }
}

}  // namespace stretto::gpu
