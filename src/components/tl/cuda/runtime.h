// The CUDA runtime, as the rest of this component uses it.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "base/error.h"
#include "components/cuda/driver.h"

namespace stretto::gpu {

inline void check(cudaError_t result, std::string_view action) {
  if (result != cudaSuccess) [[unlikely]] {
    fail(result == cudaErrorMemoryAllocation ? UCC_ERR_NO_MEMORY : UCC_ERR_NO_MESSAGE,
         "{}: {} (CUDA error {})", action, cudaGetErrorString(result), static_cast<int>(result));
  }
}

// Holds a device's primary context, which is the one that the program's runtime uses.
class PrimaryContext : Pinned {
 public:
  // Held around CUDA calls. It leaves the thread as it found it, even with no context, and keeps
  // our calls from spoiling a graph that the program is capturing.
  class Entered : Pinned {
   public:
    explicit Entered(const PrimaryContext& primary) : inner_(primary.context_) {
      driver().get_context(&outer_);
      if (outer_ != inner_) {
        driver().set_context(inner_);
      }
      driver().exchange_capture_mode(&mode_);
    }
    ~Entered() {
      driver().exchange_capture_mode(&mode_);
      if (outer_ != inner_) {
        driver().set_context(outer_);
      }
    }

   private:
    CUcontext inner_;
    CUcontext outer_ = nullptr;
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  explicit PrimaryContext(int device) : device_(device) {
    check(driver().retain_primary_context(&context_, device), "opening the GPU");
  }
  ~PrimaryContext() { driver().release_primary_context(device_); }

 private:
  int device_;
  CUcontext context_ = nullptr;
};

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
