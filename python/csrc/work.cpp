#include "csrc/work.h"

#include <c10/core/StreamGuard.h>

#include "csrc/progress_thread.h"

namespace stretto::python {

Work::Work(int rank, c10d::OpType type, std::shared_ptr<Operation> operation,
           CallBuilder::Tensors results, std::optional<c10::Stream> stream,
           std::optional<c10::Stream> callers)
    : c10d::Work(rank, type),
      operation_(std::move(operation)),
      results_(std::move(results)),
      stream_(stream),
      callers_(callers) {
  if (stream_) {
    end_.emplace(c10::kCUDA).record(*stream_);
  }
}

Work::~Work() { record_tensors(); }

// Unless the caller's stream has waited, torch's allocator must learn what ours may still be using.
void Work::record_tensors() const {
  if (stream_) {
    for (const at::Tensor& tensor : operation_->tensors_in_use()) {
      c10::impl::VirtualGuardImpl(c10::kCUDA)
          .recordDataPtrOnStream(tensor.storage().data_ptr(), *stream_);
    }
  }
}

bool Work::has_ended() { return operation_->test() && (!end_ || end_->query()); }

bool Work::isCompleted() {
  if (!operation_->test()) {
    progress();
  }
  return has_ended();
}

void Work::synchronize() {
  if (stream_) {
    const c10::Stream current =
        c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(stream_->device());
    end_->block(current);
    if (current != callers_) {
      record_tensors();
    }
    operation_->release_tensors();
  }
}

bool Work::wait(std::chrono::milliseconds timeout) {
  synchronize();
  if (!stream_ || timeout > kNoTimeout) {
    block(timeout);
  }
  if (operation_->test()) {
    operation_->release_tensors();
    operation_->raise_failure();
  }
  return true;
}

void Work::block(std::chrono::milliseconds timeout) {
  if (timeout <= kNoTimeout) {
    operation_->await_receives();
  }
  const Clock::time_point start = Clock::now();
  ProgressThread::instance().wait_until([&] {
    if (has_ended()) {
      return true;
    }
    TORCH_CHECK_WITH(DistBackendError, timeout <= kNoTimeout || Clock::now() - start < timeout,
                     "the wait for ", c10d::opTypeToString(opType_), " timed out after ",
                     timeout.count(), " ms. The operation goes on, and can be waited for again");
    return false;
  });
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture() {
  {
    const std::lock_guard lock(mutex_);
    if (future_) {
      return future_;
    }
    future_ = c10::make_intrusive<c10::ivalue::Future>(
        c10::ListType::ofTensors(),
        stream_ ? std::vector{stream_->device()} : std::vector<c10::Device>{});
  }
  // A CUDA future is complete at once, and makes its users' streams wait.
  if (stream_) {
    const c10::StreamGuard current(*stream_);
    future_->markCompleted(result());
    return future_;
  }
  // A callback may wait for this future, on the only thread that would complete it.
  if (ProgressThread::instance().relies_on_caller()) {
    block(kNoTimeout);
  }
  operation_->await_receives();  // A wait for the future cannot be seen from here.
  operation_->when_ended([future = future_, results = result()](const Operation& ended) {
    ended.failure() ? future->setError(ended.failure()) : future->markCompleted(results);
  });
  return future_;
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFutureResult() {
  {
    const std::lock_guard lock(mutex_);
    if (result_future_) {
      return result_future_;
    }
    result_future_ = c10::make_intrusive<c10::ivalue::Future>(c10::AnyEnumType::get());
  }
  operation_->when_ended([future = result_future_](const Operation& ended) {
    using enum c10d::WorkResult;
    const auto result = !ended.failure() ? SUCCESS : ended.has_timed_out() ? TIMEOUT : COMM_ERROR;
    future->markCompleted(static_cast<std::int64_t>(result));
  });
  return result_future_;
}

}  // namespace stretto::python
