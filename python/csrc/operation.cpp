#include "csrc/operation.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/util/ScopeExit.h>
#include <stretto/request.h>

#include <algorithm>

#include "csrc/error.h"

namespace stretto::python {

Operation::Operation(std::shared_ptr<Team> team, CallBuilder& builder,
                     std::chrono::milliseconds timeout, std::shared_ptr<Mailbox> mailbox,
                     ProfilerEvent event)
    : team_(std::move(team)),
      kind_(builder.kind),
      timeout_(timeout),
      is_on_host_(builder.device().is_cpu()),
      mailbox_(std::move(mailbox)),
      event_(std::move(event)),
      copies_(std::move(builder.copies)),
      stashed_tensors_(std::move(builder.held)),
      records_(std::move(builder.records)),
      next_step_(std::move(builder.next_step)) {
  requests_.reserve(builder.calls.size());
  for (ucc_coll_args_t& call : builder.calls) {
    requests_.emplace_back(*team_, call, timeout);
  }
  for (const CallBuilder::HostReceive& wanted : builder.receives) {
    Receive& receive = *receives_.emplace_back(std::make_shared<Receive>());
    receive.sender = wanted.sender;
    receive.tag = wanted.tag;
    receive.buffer = {static_cast<std::byte*>(wanted.flat.data_ptr()), wanted.flat.nbytes()};
    receive.timeout = timeout;
  }
  ++team_->open_operations(kind_);
}

// Receives come first, since nothing would end one that a failed post had left out.
void Operation::post() {
  for (const std::shared_ptr<Receive>& receive : receives_) {
    mailbox_->post(receive);
  }
  for (const Request& request : requests_) {
    team_->check_status(ucc_collective_post(request.handle()));
  }
  if (next_step_) {
    // Peers need the steps also while the thread that tests operations is waiting in a callback.
    poll_in_progress([weak = weak_from_this()] {
      const std::shared_ptr<Operation> self = weak.lock();
      if (!self) {
        return true;
      }
      const std::lock_guard lock(self->mutex_);
      self->take_step_if_due();
      return !self->next_step_;
    });
  }
}

void Operation::post_on(c10::Stream stream) {
  const ucc_ee_params_t params{.ee_type = UCC_EE_CUDA_STREAM, .ee_context = stream.native_handle()};
  ucc_ee_h engine = nullptr;
  check(ucc_ee_create(team_->handle(), &params, &engine));
  const auto destroy = c10::make_scope_exit([&] { ucc_ee_destroy(engine); });
  c10::SmallVector<ucc_coll_req_h, 8> batch;
  for (const Request& request : requests_) {
    batch.push_back(request.handle());
  }
  if (!batch.empty()) {
    team_->check_status(stretto_ee_post_batch(engine, batch.data(), batch.size()));
  }
  is_enqueued_ = true;
  run_copies();
}

void Operation::await_receives() {
  for (const std::shared_ptr<Receive>& receive : receives_) {
    mailbox_->await(receive);
  }
}

int Operation::sender() const {
  if (!receives_.empty() && receives_[0]->is_settled) {
    if (const std::optional<Message>& message = receives_[0]->message) {
      return message->sender;
    }
  }
  C10_THROW_ERROR(ValueError, "only a receive on the CPU that has a message has a source rank");
}

bool Operation::test() {
  if (has_ended_) {
    return true;
  }
  std::unique_lock lock(mutex_);
  if (has_ended_) {
    return true;
  }
  take_step_if_due();
  if (next_step_ || !std::ranges::all_of(requests_, &Request::has_ended) ||
      !std::ranges::all_of(receives_, &Receive::has_ended)) {
    return false;
  }
  record_outcome();
  const std::vector<Callback> callbacks = std::move(callbacks_);
  lock.unlock();
  for (const Callback& callback : callbacks) {
    callback(*this);
  }
  return true;
}

void Operation::take_step_if_due() {
  if (!next_step_ || !std::ranges::all_of(requests_, &Request::has_ended)) {
    return;
  }
  const auto has_failed = [](const Request& request) { return request.status() != UCC_OK; };
  try {
    CallBuilder builder(team_->rank(), team_->size());
    if (std::ranges::any_of(requests_, has_failed) || next_step_(builder)) {
      next_step_ = nullptr;
    }
    stashed_tensors_.append(builder.held);
    copies_.insert(copies_.end(), builder.copies.begin(), builder.copies.end());
    for (ucc_coll_args_t& call : builder.calls) {
      const Request& request = requests_.emplace_back(*team_, call, timeout_);
      team_->check_status(ucc_collective_post(request.handle()));
    }
  } catch (...) {
    failure_ = std::current_exception();
    next_step_ = nullptr;
  }
}

void Operation::record_outcome() {
  try {
    if (failure_) {
      std::rethrow_exception(failure_);
    }
    for (const Request& request : requests_) {
      if (request.status() < UCC_OK) {
        team_->throw_failure(request.error());
      }
    }
    for (const std::shared_ptr<Receive>& receive : receives_) {
      finish(*receive);
    }
    if (is_on_host_) {
      run_copies();
    }
    if (is_on_host_ || is_enqueued_) {
      std::ranges::for_each(records_, &FlightRecord::complete);
    }
  } catch (...) {
    failure_ = std::current_exception();
    if (is_enqueued_) {  // A post that failed has thrown already.
      team_->keep_unraised(failure_);
    }
  }
  requests_.clear();
  records_.clear();
  event_.end();
  has_ended_ = true;
  --team_->open_operations(kind_);
}

void Operation::finish(Receive& receive) const {
  if (!receive.message) {
    std::rethrow_exception(receive.failure);
  }
  Message& message = *receive.message;
  if (const std::optional<Request> payload = std::exchange(message.payload, std::nullopt);
      payload && payload->status() < UCC_OK) {
    team_->throw_failure(payload->error());
  }
  if (const auto bytes = std::exchange(message.early_bytes, nullptr)) {
    std::copy_n(bytes.get(), message.header.bytes, receive.buffer.data());
  }
}

// Like the library's own writes, these are hidden from autograd.
void Operation::run_copies() const {
  if (copies_.empty()) {
    return;
  }
  const at::AutoDispatchBelowADInplaceOrView untracked;
  for (const CallBuilder::Copy& copy : copies_) {
    copy.to.copy_(copy.from);
  }
}

void Operation::raise_failure() const {
  if (const std::exception_ptr failed = failure()) {
    team_->note_raised();
    std::rethrow_exception(failed);
  }
}

void Operation::when_ended(Callback callback) {
  if (const std::lock_guard lock(mutex_); !has_ended_) {
    callbacks_.push_back(std::move(callback));
    return;
  }
  callback(*this);
}

std::vector<at::Tensor> Operation::tensors_in_use() const {
  const std::lock_guard lock(mutex_);
  std::vector<at::Tensor> tensors(stashed_tensors_.begin(), stashed_tensors_.end());
  for (const CallBuilder::Copy& copy : copies_) {
    tensors.insert(tensors.end(), {copy.to, copy.from});
  }
  return tensors;
}

void Operation::release_tensors() {
  std::vector<CallBuilder::Copy> copies;
  CallBuilder::Tensors held;
  const std::lock_guard lock(mutex_);
  copies.swap(copies_);
  held.swap(stashed_tensors_);
}

}  // namespace stretto::python
