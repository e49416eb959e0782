#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "csrc/call_builder.h"
#include "csrc/mailbox.h"
#include "csrc/profiler_event.h"
#include "csrc/request.h"

namespace stretto::python {

// A torch collective in flight: its UCC requests, and the tensors that they use. Once posted, it
// must be kept alive until `test` has returned true. It is thread-safe.
class Operation : public std::enable_shared_from_this<Operation> {
 public:
  using Callback = std::function<void(const Operation&)>;

  // Takes the builder's UCC calls and tensors, but not its results. Its receives on the CPU need
  // `mailbox`. Nothing has started if it throws.
  Operation(std::shared_ptr<Team> team, CallBuilder& builder, std::chrono::milliseconds timeout,
            std::shared_ptr<Mailbox> mailbox = nullptr, ProfilerEvent event = {});

  bool is_on_host() const { return is_on_host_; }

  void post();
  // Enqueues the calls and the copies that follow them. `stream` must be the current one. A first
  // post waits for the peers to set up their GPUs, and throws if that fails.
  void post_on(c10::Stream stream);

  // Starts the timeout of its receives on the CPU, which until then may stay open for ever.
  void await_receives();
  // The rank whose message its first receive on the CPU has taken.
  int sender() const;

  // Returns whether it has completed or failed. This does not progress the context.
  bool test();
  // Null unless it has failed.
  std::exception_ptr failure() const { return has_ended_ ? failure_ : nullptr; }
  void raise_failure() const;
  bool has_timed_out() const { return failure() && team_->has_timed_out(); }

  // Calls `callback` once it has completed or failed, on the thread that finds that out.
  void when_ended(Callback callback);

  // torch's allocator may reuse these once the caller's stream has waited on the operation.
  std::vector<at::Tensor> tensors_in_use() const;
  void release_tensors();

 private:
  void take_step_if_due();
  void record_outcome();
  void finish(Receive& receive) const;
  void run_copies() const;

  std::shared_ptr<Team> team_;
  CallBuilder::Kind kind_;
  std::chrono::milliseconds timeout_;
  bool is_on_host_;
  bool is_enqueued_ = false;
  std::atomic<bool> has_ended_ = false;
  std::exception_ptr failure_;
  std::shared_ptr<Mailbox> mailbox_;
  std::vector<std::shared_ptr<Receive>> receives_;
  ProfilerEvent event_;

  // Nothing that may take the GIL happens while this is held: no callback runs, and no tensor is
  // dropped.
  mutable std::mutex mutex_;
  c10::SmallVector<Request, 2> requests_;
  std::vector<CallBuilder::Copy> copies_;
  CallBuilder::Tensors stashed_tensors_;
  CallBuilder::Records records_;
  CallBuilder::NextStep next_step_;
  std::vector<Callback> callbacks_;
};

}  // namespace stretto::python
