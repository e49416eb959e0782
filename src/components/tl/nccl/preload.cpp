#include "components/tl/nccl/preload.h"

#include <map>
#include <mutex>

#include "base/log.h"
#include "base/thread.h"
#include "components/cuda/wrappers.h"
#include "components/tl/nccl/communicator.h"
#include "components/tl/nccl/warm_up.h"

namespace stretto::nccl {
namespace {

// NCCL loads all its kernels with its first communicator. The first launch also enlarges the
// threads' stacks, which waits for the GPU too.
void use_a_communicator_of_one(int device) {
  const gpu::PrimaryContext context(device);
  const gpu::PrimaryContext::Entered entered(context);
  const gpu::Stream stream = gpu::make_stream();
  UniqueId id{};
  check(library().get_unique_id(&id), "starting NCCL");
  const std::unique_ptr<std::remove_pointer_t<Handle>, Result (*)(Handle)> handle(
      create_communicator(id, 0, 1), library().destroy);
  exchange_with_all(1, handle.get(), stream.get());
  gpu::check(cudaStreamSynchronize(stream.get()), "trying an NCCL communicator");
}

// A GPU's flag, and whether this call has made it.
std::pair<std::atomic<bool>&, bool> flag_of(int device) {
  static std::mutex mutex;
  static auto& flags = *new std::map<int, std::atomic<bool>>;
  const std::lock_guard held(mutex);
  const auto [entry, is_new] = flags.try_emplace(device, false);
  return {entry->second, is_new};
}

}  // namespace

void note_loaded_kernels(int device) {
  if (const auto [has_ended, is_new] = flag_of(device); is_new) {
    has_ended = true;
  }
}

const std::atomic<bool>& preload_kernels(int device) {
  const auto [has_ended, is_new] = flag_of(device);
  if (is_new) {
    start_thread("stretto-nccl", [device, &flag = has_ended] {
      try {
        use_a_communicator_of_one(device);
      } catch (const Error& error) {
        Logger().debug("NCCL's kernels are not loaded: {}", error.what());
      }
      flag = true;
    }).detach();
  }
  return has_ended;
}

}  // namespace stretto::nccl
