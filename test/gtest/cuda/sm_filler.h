#pragma once

#include <cuda_runtime_api.h>

#include "base/types.h"

namespace stretto::test {

// Runs a kernel that holds every thread of every SM while this object lives, or for about five
// seconds.
class SmFiller : NonMovable {
 public:
  explicit SmFiller(cudaStream_t stream);
  ~SmFiller();

  bool holds_every_sm() const { return cudaStreamQuery(stream_) == cudaErrorNotReady; }

  // Whether one block of it starts and ends.
  static bool runs_briefly(cudaStream_t stream);

 private:
  SmFiller(cudaStream_t stream, int blocks);

  cudaStream_t stream_;
  volatile int* flags_ = nullptr;  // The stop flag, and then whether each block is running.
};

}  // namespace stretto::test
