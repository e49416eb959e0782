#pragma once

#include "components/cuda/wrappers.h"

namespace stretto::gpu {

// A CUDA context that is used only for the copies of this process's proxies.
//
// In the program's context a copy can be blocked by the kernel that waits for it: streams share a
// few hardware queues, and calls such as cudaFree hold the context's lock while they wait. The
// driver still sends copies of cudaMalloc's memory through the context that allocated it.
//
// A GPU in exclusive-process mode may refuse a second context. Then this is the program's own.
class CopyContext : NonMovable {
 public:
  // Returns that GPU's instance. It lasts as long as the process, since creating one takes 0.1 s.
  static const CopyContext& of(int ordinal);

  explicit CopyContext(int ordinal);

  ContextSwitch enter() const { return ContextSwitch(context_); }
  // Makes this context current on the calling thread, and does not restore the previous one.
  void make_current() const;

 private:
  CUcontext context_ = nullptr;
};

}  // namespace stretto::gpu
