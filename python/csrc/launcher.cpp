#include "csrc/launcher.h"

#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>

#include "csrc/collectives.h"
#include "csrc/progress_thread.h"
#include "csrc/work.h"

namespace stretto::python {

c10::intrusive_ptr<c10d::Work> Launcher::launch(const std::shared_ptr<Group>& group, Job job,
                                                const Manner& manner) {
  group->check_health();
  if (job.device().is_cuda()) {
    return launch_on_gpu(group, std::move(job), manner);
  }
  ProgressThread& progress = ProgressThread::instance();
  const auto operation = std::make_shared<Operation>(group, job, manner.timeout);
  // Also after Ctrl-C: peers may be in the middle of it.
  const auto hand_over = c10::make_scope_exit([&] { progress.watch(operation); });
  operation->post();
  if (manner.is_async) {
    return c10::make_intrusive<Work>(job.rank(), manner.type, operation, std::move(job.results));
  }
  progress.wait_until([&] { return operation->test(); });
  operation->raise_failure();
  return nullptr;
}

c10::intrusive_ptr<c10d::Work> Launcher::launch_on_gpu(const std::shared_ptr<Group>& group, Job job,
                                                       const Manner& manner) {
  // The library's first GPU collective blocks until all ranks come, and is deaf to Ctrl-C.
  if (job.kind == Job::Kind::collective && !has_met_for_gpu_.exchange(true)) {
    Job meeting(job.rank(), job.size());
    add_barrier(meeting);
    launch(group, std::move(meeting), {c10d::OpType::BARRIER, false, manner.timeout});
  }
  const c10::Stream current = c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(job.device());
  const c10::Stream stream = manner.is_async ? own_stream(job) : current;
  const c10::StreamGuard guard(stream);
  const auto operation = std::make_shared<Operation>(group, job, manner.timeout);
  const auto hand_over = c10::make_scope_exit([&] { ProgressThread::instance().watch(operation); });
  {
    const std::lock_guard lock(mutex_);
    gpu_ = job.device();
  }
  if (manner.is_async) {
    c10::Event ready(c10::kCUDA);
    ready.record(current);
    ready.block(stream);
  }
  operation->post_on(stream);
  if (operation->test()) {
    operation->raise_failure();
  }
  if (manner.is_async) {
    return c10::make_intrusive<Work>(job.rank(), manner.type, operation, std::move(job.results),
                                     stream, current);
  }
  operation->release_tensors();
  return nullptr;
}

// Collectives share one stream, and batches of messages another. A lone message has one for its
// peer and direction, so that a receive does not hold up the send that it is waiting for.
c10::Stream Launcher::own_stream(const Job& job) {
  const bool is_message = job.kind != Job::Kind::collective;
  std::pair<std::uint64_t, std::int64_t> lane{is_message ? 1 : 0, 0};
  if (is_message && job.calls.size() == 1) {
    lane = {job.calls[0].active_set.start, job.calls[0].active_set.stride};
  }
  const std::lock_guard lock(mutex_);
  auto found = streams_.find(lane);
  if (found == streams_.end() || found->second.device() != job.device()) {
    const c10::Stream stream = c10::impl::VirtualGuardImpl(c10::kCUDA)
                                   .getStreamFromGlobalPool(job.device(), /*isHighPriority=*/true);
    found = streams_.insert_or_assign(lane, stream).first;
  }
  return found->second;
}

std::optional<c10::Device> Launcher::gpu() const {
  const std::lock_guard lock(mutex_);
  return gpu_;
}

}  // namespace stretto::python
