#pragma once

#include "components/cuda/driver.h"

namespace stretto::gpu {

// A guard that makes a CUDA context current, and then restores the previous one, even if that is
// none.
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

// A reference to a device's primary context, which is the one that the program's CUDA runtime uses.
class PrimaryContext : NonMovable {
 public:
  // A guard held around CUDA calls. It also keeps them from invalidating a graph capture in
  // progress.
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
