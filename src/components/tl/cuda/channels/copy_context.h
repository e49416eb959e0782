#pragma once

#include "components/tl/cuda/runtime.h"

namespace stretto::gpu {

// A CUDA context for the copies of this process's proxies, and for nothing else.
//
// In the program's context a copy can be held up by the very kernel that waits for it: streams
// share a few hardware queues, and calls such as cudaFree keep the context's lock while they wait.
// The driver still sends copies of cudaMalloc's memory through the context that allocated it.
class CopyContext : NonMovable {
 public:
  // The one of that GPU. It lasts as long as the process, since making one takes 0.1 s.
  static const CopyContext& of(int ordinal);

  explicit CopyContext(int ordinal);

  ContextSwitch enter() const { return ContextSwitch(context_); }
  // Leaves it current on the calling thread.
  void enter_for_good() const;

 private:
  CUcontext context_ = nullptr;
};

}  // namespace stretto::gpu
