#pragma once

#include "core/context.h"

namespace stretto {

// Held around enqueueing on a caller's stream during a post, and around nothing else. A full stream
// blocks the caller, and may be waiting for the progress thread, which needs the context.
class Unlocked : Pinned {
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
