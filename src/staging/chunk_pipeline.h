#pragma once

#include <vector>

#include "component/staged_task.h"
#include "core/context.h"
#include "staging/bounce_buffers.h"
#include "staging/chunks.h"

namespace stretto {

// The copies of a staged call. Two sets of bounce buffers take turns: while the host runs chunk i
// in one, the stream copies chunk i - 1 out of the other, and then chunk i + 1 into it.
//
// On a caller's stream, `start` enqueues all copies, with a hold before each chunk's results. A
// plain post holds nothing, since calls in different domains and teams share its stream in any
// order. Its copies are enqueued as their turns come.
class ChunkPipeline final : PendingCopies {
 public:
  // `first` is the host call of chunk zero. Its buffers are replaced, unless they are the caller's.
  ChunkPipeline(Context& context, const Call& whole, const Chunks& chunks, Call& first,
                StagedBuffers buffers);
  ~ChunkPipeline() { forget_pending_copies(); }

  // Null while this rank has no need of a device.
  Copier* copier() const { return queue_ ? &queue_->copier() : nullptr; }
  // For a rank with no bytes on a device, which still has a stream to hold.
  void use(Copier& copier);

  void start();
  // The host runs each chunk in turn: once it `has_input`, between `begin` and `end`.
  bool has_input(std::size_t index);
  void begin(std::size_t index) const { slots_[index].buffers->pack(); }
  // The host call of a chunk after the first.
  const Call& call_of(std::size_t index) const { return *slots_[index].call; }
  // `unfilled` is what shorter messages left out, in a call of one chunk.
  void end(std::size_t index, const std::vector<Bytes>& unfilled);
  // Whether all results have reached the device.
  bool has_delivered();

  // Releases the stream. Returns true once it is done with the buffers. The host must be already.
  bool close() noexcept;

 private:
  static constexpr std::size_t depth = 2;

  // One chunk, with buffers of its own or those of an earlier one.
  struct Slot {
    std::unique_ptr<Call> call;
    std::unique_ptr<BounceBuffers> buffers;
    std::optional<std::uint32_t> input_mark = {};
  };

  void add_slot(bool reuses_memory);
  bool has_reached(std::optional<std::uint32_t> mark);
  void enqueue_on(void* stream);
  void enqueue_plainly(std::size_t inputs_wanted);
  void enqueue_all() override { enqueue_plainly(chunks_.count()); }
  void forget_pending_copies() {
    std::erase(context_.pending_copies(), static_cast<PendingCopies*>(this));
  }

  CoreContext& context_;
  const Call& whole_;
  const Chunks& chunks_;
  std::vector<Slot> slots_;
  std::optional<CopyQueue> queue_;
  std::optional<std::vector<Move>> filled_;  // Replaces the moves of the results.
  std::size_t inputs_enqueued_ = 0;
  std::size_t chunks_ended_ = 0;
  std::size_t results_enqueued_ = 0;
  std::optional<std::uint32_t> last_mark_;
};

}  // namespace stretto
