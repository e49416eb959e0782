#pragma once

#include <atomic>
#include <vector>

#include "base/error.h"
#include "memory/copier.h"

namespace stretto {

class Context;

// The pinned and GPU buffers that a context takes for its own use, and their return to the driver.
// The caller has entered the context.
class STRETTO_EXPORT DeviceMemory : NonMovable {
 public:
  // The deleter of an Allocation.
  struct GiveBack {
    // Pinning is slow, so freed memory stays cached across the gap between two training steps.
    static constexpr double keep_seconds = 10;

    void operator()(std::byte* memory) const { heap->free(memory, keep_seconds); }

    Heap* heap;
  };
  using Allocation = std::unique_ptr<std::byte, GiveBack>;

  explicit DeviceMemory(Context& context) : context_(context) {}

  // The copier for the device that holds `sample`, or else for the thread's current device.
  Copier& copier_for(const void* sample);
  // Whether the context has copied or allocated on some device.
  bool is_in_use() const { return is_in_use_; }

  Allocation take_pinned(Copier& copier, std::size_t bytes);
  // Peer-visible memory of the copier's device.
  Allocation take_on_device(Copier& copier, std::size_t bytes);

  // Calls `allocate`. If that runs out of memory, calls `trim` and retries once.
  template <class Allocate>
  auto with_room(Allocate allocate) {
    try {
      return allocate();
    } catch (const Error& error) {
      if (!make_room(error)) {
        throw;
      }
    }
    return allocate();
  }

  // Starts to release the empty slabs that have expired by `time`. It does not block.
  void release_empty_slabs(double time);
  // Releases all empty slabs, and asks peers to unmap what this process has freed. No kernel may
  // still use that memory. Waits for the peers, except one whose GPU is waiting for a rank.
  void trim();

  // Whether some stream is blocked until this context progresses. A driver call that synchronizes
  // the device, as loading a kernel or freeing memory does, would then deadlock inside the context.
  bool holds_a_stream() const { return held_streams_ != 0; }
  void count_held_stream(int change);

 private:
  Allocation take(Heap& heap, SlabSource& source, MemoryKind kind, std::size_t bytes);
  bool make_room(const Error& error);

  Context& context_;
  std::vector<std::shared_ptr<Copier>> copiers_;
  Heap pinned_;
  std::atomic<bool> is_in_use_ = false;
  std::atomic<bool> has_held_stream_ = false;
  std::atomic<int> held_streams_ = 0;
};

}  // namespace stretto
