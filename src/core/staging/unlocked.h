#pragma once

#include "core/context.h"

namespace stretto {

// A scope in which the context's lock is released.
// Held around driver calls that may block behind a caller's stream, as enqueueing on a full one
// does. That stream may be waiting for the progress thread, which needs the context. It is for init
// and post alone, and for code that touches nothing else of the context.
class Unlocked : NonMovable {
 public:
  Unlocked(Context& context, bool on_callers_stream)
      : mutex_(on_callers_stream && context.progress_thread() != nullptr ? &context.mutex()
                                                                         : nullptr) {
    if (mutex_ != nullptr) {
      mutex_->unlock();
    }
  }
  ~Unlocked() {
    if (mutex_ != nullptr) {
      mutex_->lock();
    }
  }

 private:
  Lock* mutex_;
};

}  // namespace stretto
