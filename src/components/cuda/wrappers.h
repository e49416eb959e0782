// Error checks and owning handles for the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "base/error.h"
#include "components/cuda/primary_context.h"

namespace stretto::gpu {

inline void check(cudaError_t result, std::string_view action) {
  if (result != cudaSuccess) [[unlikely]] {
    fail(result == cudaErrorMemoryAllocation ? UCC_ERR_NO_MEMORY : UCC_ERR_NO_MESSAGE,
         "{}: {} (CUDA error {})", action, cudaGetErrorString(result), static_cast<int>(result));
  }
}

// A deleter that calls a CUDA function.
template <auto Destroy>
struct DestroyWith {
  template <class T>
  void operator()(T* object) const {
    Destroy(object);
  }
};

using Stream = std::unique_ptr<CUstream_st, DestroyWith<cudaStreamDestroy>>;
using Event = std::unique_ptr<CUevent_st, DestroyWith<cudaEventDestroy>>;

inline Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return Stream(stream);
}

inline Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return Event(event);
}

}  // namespace stretto::gpu
