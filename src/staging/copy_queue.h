#pragma once

#include <optional>
#include <span>

#include "component/device_memory.h"
#include "component/release_queue.h"

namespace stretto {

// One copy between host and device memory.
struct Move {
  Rows to;
  Rows from;
};

// One task's copies on a stream. The stream and the host signal their progress to each other
// through pinned words, so that waiting makes no driver call: such a call can block behind one of
// the program's driver calls that is waiting for this very stream.
class CopyQueue : NonMovable {
 public:
  // A run may block the stream at `holds` points.
  CopyQueue(Context& context, Copier& copier, std::size_t holds = 1);

  Copier& copier() const { return copier_; }

  // Returns a mark that the stream reaches when the moves have completed.
  std::uint32_t enqueue(void* stream, std::span<const Move> moves,
                        std::span<const Move> more_moves = {});
  // Fails if the device has faulted.
  bool has_reached(std::uint32_t mark);

  // Precedes the holds of a run. The caller has entered the context.
  void begin_holding();
  // Blocks the stream at this point until `release(index)`. Holds are released in order.
  void hold(std::size_t index, void* stream);
  void release(std::size_t index);

  // Releases the stream. Returns true once all enqueued work has completed, or never will.
  bool close() noexcept;

 private:
  // Each hold has its own word, since the host may release the next before the stream has looked.
  std::span<std::uint32_t> words() const {
    return {reinterpret_cast<std::uint32_t*>(memory_.get()), 1 + holds_};
  }
  std::uint32_t& reached() const { return words()[0]; }
  std::uint32_t& released(std::size_t index) const { return words()[1 + index]; }

  Context& context_;
  Copier& copier_;
  std::size_t holds_;
  DeviceMemory::Allocation memory_;
  std::uint32_t marks_;  // The latest mark enqueued.
  std::uint32_t run_;    // The value of `released` that the latest holds wait for.
  std::optional<ReleaseQueue::Hold> hold_;  // While the stream is blocked.
  double next_health_check_ = 0;
};

}  // namespace stretto
