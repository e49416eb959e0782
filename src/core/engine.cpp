#include "core/engine.h"

#include "core/context.h"

namespace stretto {

Engine::Engine(Context& context, const ucc_ee_params_t& params)
    : context_(context), params_(params) {
  if (params.ee_type != UCC_EE_CUDA_STREAM && params.ee_type != UCC_EE_CPU_THREAD) {
    fail(UCC_ERR_NOT_SUPPORTED, "an engine is a CUDA stream or a CPU thread, not type {}",
         static_cast<int>(params.ee_type));
  }
}

void Engine::post(Task& task) {
  if (params_.ee_type == UCC_EE_CUDA_STREAM) {
    if (!task.follows_stream() && !task.call().moves_nothing) {
      fail(UCC_ERR_NOT_SUPPORTED, "{} cannot be ordered on a stream", task.describe());
    }
    task.order_on(params_.ee_context);
  } else {
    const Context::Entered entered(context_);
    if (early_signals_ == 0) {
      task.status = UCC_INPROGRESS;
      held_.push_back(&task);
      return;
    }
    --early_signals_;
  }
  start(task);
}

void Engine::signal() {
  Task* task = nullptr;
  {
    const Context::Entered entered(context_);
    if (held_.empty()) {
      ++early_signals_;
      return;
    }
    task = held_.front();
    held_.pop_front();
  }
  start(*task);
}

// The end of a request raises no event: PyTorch expects each event it takes to be its last post's.
void Engine::start(Task& task) {
  const ucc_ev_t posted{.ev_type = UCC_EVENT_COLLECTIVE_POST, .req = &task};
  context_.scheduler().post(task);
  const Context::Entered entered(context_);
  events_.push_back(posted);
}

std::optional<ucc_ev_t> Engine::take_event() {
  const Context::Entered entered(context_);
  if (events_.empty()) {
    return std::nullopt;
  }
  const ucc_ev_t event = events_.front();
  events_.pop_front();
  return event;
}

}  // namespace stretto
