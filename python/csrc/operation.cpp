#include "csrc/operation.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/util/ScopeExit.h>
#include <stretto/faults.h>
#include <stretto/request.h>

#include "csrc/error.h"

namespace stretto::python {

Operation::Operation(std::shared_ptr<Group> group, CallBuilder& builder,
                     std::chrono::milliseconds timeout)
    : group_(std::move(group)),
      kind_(builder.kind),
      is_on_host_(builder.device().is_cpu()),
      copies_(std::move(builder.copies)),
      held_(std::move(builder.held)) {
  requests_.reserve(builder.calls.size());
  for (ucc_coll_args_t& call : builder.calls) {
    call.mask |= UCC_COLL_ARGS_FIELD_FLAGS;
    call.flags |= UCC_COLL_ARGS_FLAG_TIMEOUT | UCC_COLL_ARGS_FLAG_COUNT_64BIT |
                  UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
    call.timeout = in_seconds(timeout);
    ucc_coll_req_h request = nullptr;
    check(ucc_collective_init(&call, &request, group_->team().handle()));
    requests_.emplace_back(request);
  }
  ++group_->open_operations(kind_);
}

void Operation::post() {
  for (const Request& request : requests_) {
    check(ucc_collective_post(request.get()));
  }
}

void Operation::post_on(c10::Stream stream) {
  const ucc_ee_params_t params{.ee_type = UCC_EE_CUDA_STREAM, .ee_context = stream.native_handle()};
  ucc_ee_h engine = nullptr;
  check(ucc_ee_create(group_->team().handle(), &params, &engine));
  const auto destroy = c10::make_scope_exit([&] { ucc_ee_destroy(engine); });
  std::vector<ucc_coll_req_h> batch;
  batch.reserve(requests_.size());
  for (const Request& request : requests_) {
    batch.push_back(request.get());
  }
  const ucc_status_t status =
      batch.empty() ? UCC_OK : stretto_ee_post_batch(engine, batch.data(), batch.size());
  if (status != UCC_OK) {
    group_->check_health();
    check(status);
  }
  run_copies();
}

bool Operation::test() {
  if (has_ended_) {
    return true;
  }
  std::unique_lock lock(mutex_);
  if (has_ended_) {
    return true;
  }
  for (const Request& request : requests_) {
    if (ucc_collective_test(request.get()) == UCC_INPROGRESS) {
      return false;
    }
  }
  record_outcome();
  const c10::intrusive_ptr<c10::ivalue::Future> future = std::move(future_);
  lock.unlock();
  if (future) {
    complete_future(*future, std::move(value_));
  }
  return true;
}

void Operation::record_outcome() {
  try {
    for (const Request& request : requests_) {
      if (ucc_collective_test(request.get()) < UCC_OK) {
        group_->throw_failure(stretto_request_error(request.get()));
      }
    }
    if (is_on_host_) {
      run_copies();
    }
  } catch (...) {
    failure_ = std::current_exception();
    if (!is_on_host_) {
      group_->keep_unraised(failure_);
    }
  }
  requests_.clear();
  has_ended_ = true;
  --group_->open_operations(kind_);
}

// Like the library's own writes, these are hidden from autograd.
void Operation::run_copies() const {
  const at::AutoDispatchBelowADInplaceOrView untracked;
  for (const CallBuilder::Copy& copy : copies_) {
    copy.to.copy_(copy.from);
  }
}

void Operation::raise_failure() const {
  if (const std::exception_ptr failed = failure()) {
    group_->note_raised();
    std::rethrow_exception(failed);
  }
}

void Operation::complete(c10::intrusive_ptr<c10::ivalue::Future> future, c10::IValue value) {
  if (const std::lock_guard lock(mutex_); !has_ended_) {
    future_ = std::move(future);
    value_ = std::move(value);
    return;
  }
  complete_future(*future, std::move(value));
}

void Operation::complete_future(c10::ivalue::Future& future, c10::IValue value) const {
  if (failure_) {
    future.setError(failure_);
  } else {
    future.markCompleted(std::move(value));
  }
}

std::vector<at::Tensor> Operation::tensors_in_use() const {
  const std::lock_guard lock(mutex_);
  std::vector<at::Tensor> tensors = held_;
  for (const CallBuilder::Copy& copy : copies_) {
    tensors.insert(tensors.end(), {copy.to, copy.from});
  }
  return tensors;
}

void Operation::release_tensors() {
  std::vector<CallBuilder::Copy> copies;
  std::vector<at::Tensor> held;
  const std::lock_guard lock(mutex_);
  copies.swap(copies_);
  held.swap(held_);
}

}  // namespace stretto::python
