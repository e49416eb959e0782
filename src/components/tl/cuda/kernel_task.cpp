#include "components/tl/cuda/kernel_task.h"

#include "core/staging/unlocked.h"
#include "core/team.h"

namespace stretto::gpu {

KernelTask::KernelTask(Team& team, Call& call, Device& device, Binding* binding, EventPool& events)
    : Task(team, call), device_(device), binding_(binding), events_(events), done_(events.take()) {}

KernelTask::~KernelTask() { events_.give_back(std::move(done_)); }

cudaStream_t KernelTask::stream() const {
  return static_cast<cudaStream_t>(call().stream.value_or(device_.own_stream()));
}

bool KernelTask::is_captured() const {
  cudaStreamCaptureStatus status{};
  check(cudaStreamIsCapturing(stream(), &status), "inspecting the call's stream");
  return status != cudaStreamCaptureStatusNone;
}

void KernelTask::launch(const void* kernel, const void* params, const LaunchShape& shape) {
  const Unlocked unlocked(team().context(), call().stream.has_value());
  running_ = device_.launcher().launch(kernel, params, shape, stream(), done_.get());
}

void KernelTask::await_stream(cudaStream_t stream) {
  if (!capture_of(stream)) {
    check(cudaEventRecord(done_.get(), stream), "recording an event");
    running_ = true;
  }
}

Steps KernelTask::run() {
  {
    const PrimaryContext::Entered entered(device_.context());
    if (binding_ != nullptr) {
      binding_->before_post(stream());
    }
    hold_mappings();
    enqueue();
  }
  if (!running_) {
    co_return;
  }
  co_await Until([this] { return has_ended(); });
  check(outcome_, "running a kernel");
  if (const auto failure = binding_ != nullptr ? binding_->failure() : std::nullopt) {
    throw Error(*failure);
  }
  check_report();
}

bool KernelTask::has_ended() {
  // A kernel that gives up or faults announces nothing, so its event is still asked now and then.
  constexpr std::uint32_t polls_per_query = 1024;
  if (running_ && ticket_ != 0) {
    running_ = !binding_->has_finished(ticket_);
    if (++polls_ % polls_per_query != 0 && !binding_->has_failed()) {
      return !running_;
    }
  }
  if (running_) {
    const PrimaryContext::Entered entered(device_.context());
    if (const cudaError_t answer = cudaEventQuery(done_.get()); answer != cudaErrorNotReady) {
      outcome_ = answer;
      running_ = false;
    }
  }
  return !running_;
}

bool KernelTask::close() noexcept {
  const bool has_failed = binding_ != nullptr && (running_ || team().failure() != nullptr);
  if (has_failed) {
    binding_->abort();
  }
  if (!has_ended() || (has_failed && !binding_->has_settled())) {
    return false;
  }
  hold_.reset();
  return true;
}

void KernelTask::list_awaited(std::vector<Rank>& ranks) const {
  if (binding_ != nullptr) {
    binding_->list_awaited(ranks);
  }
}

}  // namespace stretto::gpu
