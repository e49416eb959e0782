#pragma once

#include <cuda_runtime_api.h>

#include "base/types.h"

namespace stretto::test {

// A kernel that holds every thread of every SM while this lives, or for some five seconds.
class Occupier : NonMovable {
 public:
  explicit Occupier(cudaStream_t stream);
  ~Occupier();

  bool holds_every_sm() const { return cudaStreamQuery(stream_) == cudaErrorNotReady; }

  // Whether one block of it starts and ends.
  static bool runs_briefly(cudaStream_t stream);

 private:
  Occupier(cudaStream_t stream, int blocks);

  cudaStream_t stream_;
  volatile int* flags_ = nullptr;  // The order to leave, and then whether each block is running.
};

}  // namespace stretto::test
