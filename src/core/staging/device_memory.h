// Gives a context's unused GPU and pinned memory back to the driver.
#pragma once

#include "base/error.h"
#include "base/types.h"

namespace stretto {

class Context;

// The caller has entered the context.

// Starts to release the empty slabs whose time is up at `time`. It does not block.
STRETTO_EXPORT void release_empty_slabs(Context& context, double time);

// Releases all of them, and has peers unmap what this process has freed. No kernel may still use
// that memory. It waits for the peers, but not for one whose GPU is itself waiting for a rank.
void trim_device_memory(Context& context);

// If `error` is a lack of memory, releases what the context does not use and returns true.
STRETTO_EXPORT bool make_room(Context& context, const Error& error);

// Calls `allocate`, and again if room could be made.
template <class Allocate>
auto with_room(Context& context, Allocate allocate) {
  try {
    return allocate();
  } catch (const Error& error) {
    if (!make_room(context, error)) {
      throw;
    }
  }
  return allocate();
}

}  // namespace stretto
