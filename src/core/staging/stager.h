#pragma once

#include <atomic>
#include <vector>

#include "memory/copier.h"

namespace stretto {

class Context;

// A context's copiers, and the pinned and device buffers that the library takes for its own use.
class STRETTO_EXPORT Stager : NonMovable {
 public:
  struct GiveBack {
    // Pinning takes long, so the memory outlasts the gap between two steps of training.
    static constexpr double keep_seconds = 10;

    void operator()(std::byte* memory) const { heap->free(memory, keep_seconds); }

    Heap* heap;
  };
  using Block = std::unique_ptr<std::byte, GiveBack>;

  static Stager& of(Context& context);
  explicit Stager(Context& context) : context_(context) {}

  // For the device that holds `sample`, or else the thread's current one.
  Copier& copier_for(const void* sample);

  Block take_pinned(Copier& copier, std::size_t bytes);
  // Peer-visible memory of the copier's device.
  Block take_on_device(Copier& copier, std::size_t bytes);
  Heap& pinned_heap() { return pinned_; }

  // Whether some stream waits for this context's progress. A driver call that waits for the
  // device, as loading a kernel or freeing memory does, would then never return with it entered.
  static bool holds_a_stream(Context& context);
  // Call it before those. It blocks for as long as they would.
  static void release_streams(Context& context) noexcept;

 private:
  friend class CopyQueue;

  Context& context_;
  std::vector<std::shared_ptr<Copier>> copiers_;
  Heap pinned_;
  std::atomic<std::size_t> held_streams_ = 0;
};

}  // namespace stretto
