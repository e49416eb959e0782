#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "components/tl/nccl/library.h"

namespace stretto::nccl {

// An NCCL communicator, of which every step that waits for other ranks runs on a thread of its own.
//
// The communicator itself is a blocking one, since NCCL starts a thread for each call on the other
// kind. A thread that is stuck in NCCL keeps what it uses, so destroying this never hangs.
class Communicator : NonMovable {
 public:
  // Work for such a thread. It may enqueue on the stream.
  using Job = std::function<void(Handle, CUstream_st*)>;

  // Starts to create the communicator, and then to run `warm_up`.
  Communicator(int device, const UniqueId& id, Rank rank, Rank size, Job warm_up);
  ~Communicator();

  // Only while the communicator is not busy.
  void start(Job job);
  bool is_busy() const;
  // Why a job, or NCCL's own thread, has failed. It is thread-safe.
  std::optional<Error> error() const;

  // NCCL allows one thread at a time on a communicator, so hold this while enqueueing.
  std::mutex& mutex() const;
  Handle handle() const;

  // Makes NCCL's kernels and calls give up, without waiting for them. It is thread-safe.
  void abort() noexcept;
  // NCCL frees a communicator only after the graphs that use it, so the destructor must not wait.
  void leave_to_graphs() { is_left_to_graphs_ = true; }
  // A short send ends while its bytes are still in NCCL's buffers. If they are still there when
  // this is destroyed, a successful exit waits for them until `seconds` after that.
  void flush_at_exit(double seconds) { seconds_at_exit_ = seconds; }

 private:
  struct State;

  std::shared_ptr<State> state_;
  bool is_left_to_graphs_ = false;
  double seconds_at_exit_ = 0;
};

// Blocks until all ranks have joined.
Handle create_communicator(const UniqueId& id, Rank rank, Rank size);

// Checks the result of ending a group, or of an operation outside one. It waits for the operation
// to be enqueued if NCCL_COMM_BLOCKING=0 has made the communicator non-blocking after all.
void complete(Handle handle, Result result, std::string_view action);

}  // namespace stretto::nccl
