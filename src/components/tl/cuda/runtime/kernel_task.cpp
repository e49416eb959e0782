#include "components/tl/cuda/runtime/kernel_task.h"

#include "component/context.h"
#include "component/team.h"

namespace stretto::gpu {

KernelTask::KernelTask(Team& team, Call& call, Device& device, GpuCommunicator* comm,
                       EventPool& events)
    : Task(team, call), device_(device), comm_(comm), events_(events), done_(events.take()) {}

KernelTask::~KernelTask() {
  drop_hold();
  events_.give_back(std::move(done_));
}

cudaStream_t KernelTask::stream() const {
  return static_cast<cudaStream_t>(call().stream.value_or(device_.own_stream()));
}

bool KernelTask::is_captured() const {
  cudaStreamCaptureStatus status{};
  check(cudaStreamIsCapturing(stream(), &status), "inspecting the call's stream");
  return status != cudaStreamCaptureStatusNone;
}

void KernelTask::launch(const void* kernel, const void* params, LaunchShape shape) {
  shape.in_remote_domain = shape.in_remote_domain && device_.is_hopper();
  const Unlocked unlocked(team().context(), call().stream.has_value());
  running_ = device_.launcher().launch(kernel, params, shape, stream(), done_.get());
}

void KernelTask::record_completion(cudaStream_t stream) {
  if (!capture_of(stream)) {
    check(cudaEventRecord(done_.get(), stream), "recording an event");
    running_ = true;
  }
}

Steps KernelTask::run() {
  {
    const PrimaryContext::Entered entered(device_.context());
    if (comm_ != nullptr) {
      comm_->before_post();
      note_capture();
      hold_releases();
      if (call().domain == 0) {
        comm_->shared_order().follow_others(stream());
      }
    }
    enqueue();
  }
  if (!running_) {
    co_return;
  }
  if (hold_ && !std::exchange(is_listed_, true)) {
    comm_->pending_kernels().push(pending_);
  }
  co_await std::suspend_always();  // A kernel's error is never the result of its post.
  co_await Until([this] { return has_ended(); });
  check(outcome_, "running a kernel");
  if (const auto failure = comm_ != nullptr ? comm_->failure() : std::nullopt) {
    throw Error(*failure);
  }
  check_report();
}

void KernelTask::note_capture() const {
  if ((!team().has_captured() || may_hide_kind(call().op)) && is_captured()) {
    team().note_capture(call());
  }
}

void KernelTask::hold_releases() {
  if (!hold_) {
    hold_.emplace();
  }
}

void KernelTask::drop_hold() {
  hold_.reset();
  if (std::exchange(is_listed_, false)) {
    comm_->pending_kernels().remove(pending_);
  }
}

void KernelTask::keep_for_graph(std::shared_ptr<const void> resource) const {
  if (!team().has_captured()) {
    return;
  }
  if (const std::optional<Capture> capture = capture_of(stream())) {
    comm_->graph_resources().keep(*capture, std::move(resource));
  }
}

bool KernelTask::has_ended() {
  poll();
  if (!running_) {
    drop_hold();
  }
  return !running_;
}

void KernelTask::poll() {
  // A kernel that fails or faults does not write the completion counter, so its event is still
  // queried now and then.
  constexpr std::uint32_t polls_per_query = 1024;
  if (running_ && completion_id_ != 0) {
    running_ = !comm_->has_finished(completion_id_);
    if (++polls_ % polls_per_query != 0 && !comm_->has_failed()) {
      return;
    }
  }
  if (running_) {
    const PrimaryContext::Entered entered(device_.context());
    if (const cudaError_t reply = cudaEventQuery(done_.get()); reply != cudaErrorNotReady) {
      outcome_ = reply;
      running_ = false;
    }
  }
}

bool KernelTask::close() noexcept {
  if (comm_ != nullptr && (running_ || team().failure() != nullptr)) {
    comm_->abort();
  }
  return has_ended();
}

void KernelTask::list_awaited(std::vector<Rank>& ranks) const {
  if (comm_ != nullptr) {
    comm_->list_awaited(ranks);
  }
}

}  // namespace stretto::gpu
