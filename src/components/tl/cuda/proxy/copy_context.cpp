#include "components/tl/cuda/proxy/copy_context.h"

#include <map>
#include <mutex>

namespace stretto::gpu {
namespace {

template <class Function>
Function* from_driver(const char* name) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, 13000, cudaEnableDefault), name);
  return reinterpret_cast<Function*>(function);
}

}  // namespace

const CopyContext& CopyContext::of(int ordinal) {
  static std::mutex mutex;
  static auto& contexts = *new std::map<int, CopyContext>;
  const std::lock_guard lock(mutex);
  return contexts.try_emplace(ordinal, ordinal).first->second;
}

CopyContext::CopyContext(int ordinal) {
  check(from_driver<decltype(cuCtxCreate)>("cuCtxCreate")(&context_, nullptr, 0, ordinal),
        "creating a CUDA context for the proxy");
  // It runs no kernel of the program's, and half of a context's memory is threads' stacks.
  from_driver<decltype(cuCtxSetLimit)>("cuCtxSetLimit")(CU_LIMIT_STACK_SIZE, 0);
  from_driver<decltype(cuCtxPopCurrent)>("cuCtxPopCurrent")(nullptr);
}

void CopyContext::make_current() const {
  check(driver().set_context(context_), "giving the proxy its CUDA context");
}

}  // namespace stretto::gpu
