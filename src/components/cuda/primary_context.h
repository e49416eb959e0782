#pragma once

#include "components/cuda/driver.h"

namespace stretto::gpu {

// Makes a context current, and then leaves the thread as it found it, even with no context.
class ContextSwitch : NonMovable {
 public:
  explicit ContextSwitch(CUcontext context) : inner_(context) {
    driver().get_context(&outer_);
    if (outer_ != inner_) {
      driver().set_context(inner_);
    }
  }
  ~ContextSwitch() {
    if (outer_ != inner_) {
      driver().set_context(outer_);
    }
  }

 private:
  CUcontext inner_;
  CUcontext outer_ = nullptr;
};

// Holds a device's primary context, which is the one that the program's runtime uses.
class PrimaryContext : NonMovable {
 public:
  // Held around CUDA calls. It also keeps them from spoiling a graph that the program is capturing.
  class Entered : ContextSwitch {
   public:
    explicit Entered(const PrimaryContext& primary) : ContextSwitch(primary.context_) {
      driver().exchange_capture_mode(&mode_);
    }
    ~Entered() { driver().exchange_capture_mode(&mode_); }

   private:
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

}  // namespace stretto::gpu
