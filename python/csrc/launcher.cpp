#include "csrc/launcher.h"

#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>

#include "csrc/collectives.h"
#include "csrc/progress_thread.h"
#include "csrc/work.h"
#include "gpu/memory.h"

namespace stretto::python {

namespace {

ProfilerEvent event_of(const CallSummary* call, std::string_view backend, bool is_async) {
  if (call == nullptr) {
    return {};
  }
  return {backend, call->name, call->inputs.empty() ? call->outputs : call->inputs, is_async};
}

}  // namespace

c10::intrusive_ptr<c10d::Work> Launcher::launch(const std::shared_ptr<Team>& team,
                                                CallBuilder& builder, const LaunchMode& mode,
                                                const CallSummary* call) {
  team->check_health();
  if (builder.device().is_cuda()) {
    const ProfilerEvent enqueueing = event_of(call, names_.on_gpu, false);
    return launch_on_gpu(team, builder, mode);
  }
  ProgressThread& progress = ProgressThread::instance();
  const auto operation = std::make_shared<Operation>(
      team, builder, mode.timeout, builder.receives.empty() ? nullptr : mailbox_of(team),
      event_of(call, names_.on_host, true));
  // Also after Ctrl-C: peers may be in the middle of it.
  const auto hand_over = c10::make_scope_exit([&] { progress.watch(operation); });
  {
    // Another thread's send must not come between a header and its payload.
    std::unique_lock lock(mutex_, std::defer_lock);
    if (builder.kind == CallBuilder::Kind::send) {
      lock.lock();
    }
    operation->post();
  }
  if (mode.is_async) {
    return c10::make_intrusive<Work>(builder.rank(), mode.type, operation,
                                     std::move(builder.results));
  }
  progress.wait_until([&] { return operation->test(); });
  operation->raise_failure();
  return nullptr;
}

c10::intrusive_ptr<c10d::Work> Launcher::launch_on_gpu(const std::shared_ptr<Team>& team,
                                                       CallBuilder& builder,
                                                       const LaunchMode& mode) {
  // A team's first post on a stream waits for all ranks and ignores Ctrl-C, so they meet first.
  if (builder.kind == CallBuilder::Kind::collective && !did_gpu_barrier_ &&
      !did_gpu_barrier_.exchange(true)) {
    CallBuilder barrier(builder.rank(), builder.size());
    add_barrier(barrier);
    launch(team, barrier, {c10d::OpType::BARRIER, false, mode.timeout});
  }
  if (!gpu()) {
    prepare_gpu(builder.device().index());
  }
  const c10::Stream current = c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(builder.device());
  c10::StreamGuard guard(current);
  const auto operation = std::make_shared<Operation>(team, builder, mode.timeout);
  const auto hand_over = c10::make_scope_exit([&] { ProgressThread::instance().watch(operation); });
  const c10::Stream stream = mode.is_async ? streams_.assign(builder, operation) : current;
  if (mode.is_async) {
    guard.reset_stream(stream);
    c10::Event ready(c10::kCUDA);
    ready.record(current);
    ready.block(stream);
  }
  operation->post_on(stream);
  gpu_ = builder.device().index();
  if (operation->test()) {
    operation->raise_failure();
  }
  if (mode.is_async) {
    return c10::make_intrusive<Work>(builder.rank(), mode.type, operation,
                                     std::move(builder.results), stream, current);
  }
  operation->release_tensors();
  return nullptr;
}

std::optional<c10::Device> Launcher::gpu() const {
  const c10::DeviceIndex index = gpu_;
  return index >= 0 ? std::optional(c10::Device(c10::kCUDA, index)) : std::nullopt;
}

std::shared_ptr<Mailbox> Launcher::mailbox_of(const std::shared_ptr<Team>& team) {
  const std::lock_guard lock(mutex_);
  if (!mailbox_) {
    mailbox_ = std::make_shared<Mailbox>(team);
  }
  return mailbox_;
}

void Launcher::close_mailbox() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Mailbox> closed = std::move(mailbox_);
  lock.unlock();
  if (closed) {
    closed->close();
  }
}

}  // namespace stretto::python
