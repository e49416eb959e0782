#pragma once

#include <c10/core/Event.h>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "csrc/operation.h"

namespace stretto::python {

// The caller's view of an asynchronous operation. The operation outlives this object.
class Work : public c10d::Work {
 public:
  // A CUDA operation has just been enqueued on `stream`, after the work of the stream `callers`.
  Work(int rank, c10d::OpType type, std::shared_ptr<Operation> operation,
       CallBuilder::Tensors results, std::optional<c10::Stream> stream = {},
       std::optional<c10::Stream> callers = {});
  ~Work() override;

  bool isCompleted() override;
  bool isSuccess() const override { return !operation_->failure(); }
  std::exception_ptr exception() const override { return operation_->failure(); }
  std::vector<at::Tensor> result() override { return {results_.begin(), results_.end()}; }
  int sourceRank() const override { return operation_->sender(); }
  void synchronize() override;
  // On CUDA only the current stream waits, unless there is a timeout.
  bool wait(std::chrono::milliseconds timeout) override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  // Its value is a WorkResult. On CUDA it is set once the GPU has run the operation.
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override;
  // An override in the torch releases that declare it.
  // NOLINTNEXTLINE(modernize-use-override,readability-identifier-naming)
  virtual bool hasFutureResult() const { return true; }

 private:
  bool has_ended();
  void record_tensors() const;
  void block(std::chrono::milliseconds timeout);

  std::shared_ptr<Operation> operation_;
  CallBuilder::Tensors results_;
  std::optional<c10::Stream> stream_;
  std::optional<c10::Stream> callers_;
  std::optional<c10::Event> end_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  c10::intrusive_ptr<c10::ivalue::Future> result_future_;
};

}  // namespace stretto::python
