#include "csrc/launcher.h"

#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>

#include "csrc/collectives.h"
#include "csrc/progress_thread.h"
#include "csrc/work.h"
#include "gpu/memory.h"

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
  if (!gpu()) {
    prepare_gpu(job.device().index());
  }
  const c10::Stream current = c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(job.device());
  c10::StreamGuard guard(current);
  const auto operation = std::make_shared<Operation>(group, job, manner.timeout);
  const auto hand_over = c10::make_scope_exit([&] { ProgressThread::instance().watch(operation); });
  {
    const std::lock_guard lock(mutex_);
    gpu_ = job.device();
  }
  const c10::Stream stream = manner.is_async ? lanes_.admit(job, operation) : current;
  if (manner.is_async) {
    guard.reset_stream(stream);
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

std::optional<c10::Device> Launcher::gpu() const {
  const std::lock_guard lock(mutex_);
  return gpu_;
}

}  // namespace stretto::python
