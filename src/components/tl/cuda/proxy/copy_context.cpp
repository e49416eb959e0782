#include "components/tl/cuda/proxy/copy_context.h"

#include <map>
#include <mutex>

namespace stretto::gpu {

const CopyContext& CopyContext::of(int ordinal) {
  static std::mutex mutex;
  static auto& contexts = *new std::map<int, CopyContext>;
  const std::lock_guard lock(mutex);
  return contexts.try_emplace(ordinal, ordinal).first->second;
}

CopyContext::CopyContext(int ordinal) {
  const CUresult created = driver().create_context(&context_, 0, ordinal);
  // Drivers refuse with either.
  if (created == CUDA_ERROR_DEVICE_UNAVAILABLE || created == CUDA_ERROR_INVALID_DEVICE) {
    check(driver().retain_primary_context(&context_, ordinal), "opening the GPU");
    return;
  }
  check(created, "creating a CUDA context for the proxy");
  // It runs no kernel of the program's, and half of a context's memory is threads' stacks.
  driver().set_limit(CU_LIMIT_STACK_SIZE, 0);
  driver().pop_context(nullptr);
}

void CopyContext::make_current() const {
  check(driver().set_context(context_), "giving the proxy its CUDA context");
}

}  // namespace stretto::gpu
