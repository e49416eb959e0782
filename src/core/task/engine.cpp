#include "core/task/engine.h"

#include <algorithm>
#include <atomic>
#include <map>

#include "core/team/team.h"

namespace stretto {
namespace {

bool only_synchronises(Op op) { return op == Op::barrier || op == Op::fanin || op == Op::fanout; }

// Between nodes, transports hash a call's signature, and so need the count of such calls in it.
// That stays equal where a transport lets graphs span nodes, since all ranks must then capture
// alike.
void note_capture_of_empty(const Task& task) {
  CoreTeam& team = core_of(task.team());
  if (team.shape().nodes > 1 && task.call().group.size == team.size()) {
    if (team.selection().choose(Call{.memory = MemoryKind::cuda, .group = team.everyone()}) !=
        nullptr) {
      return team.note_capture(task.call());
    }
    fail(UCC_ERR_NOT_SUPPORTED, "{} spans nodes, which a graph cannot replay. Nothing was captured",
         task.describe());
  }
  team.note_capture(task.call());
  team.order().counters.of(task.call().domain).empty_calls.lose_count();
}

// Transports take their turns by name, so that all ranks keep one order.
void enqueue_by_transport(std::span<Task* const> tasks) {
  std::map<std::string_view, std::vector<Batchable*>> batches;
  for (Task* task : tasks) {
    if (Batchable* member = task->batchable()) {
      batches[task->transport().name()].push_back(member);
    }
  }
  for (const auto& [transport, batch] : batches) {
    batch[0]->enqueue_together(batch);
  }
}

// The request that runs a barrier on a stream.
// A barrier has no buffer that could tell init of the GPU. On a stream, a second request runs in
// its place, and hands on its status.
struct StreamBarrier {
  static void finish(void* address, ucc_status_t status) {
    auto* self = static_cast<StreamBarrier*>(address);
    Task& principal = self->principal;
    const ucc_coll_callback_t callback = principal.call().callback;
    {
      const Context::Entered entered(principal.team().context());
      delete self;
    }
    std::atomic_ref(principal.status).store(status, std::memory_order_release);
    if (callback.cb != nullptr) {
      callback.cb(callback.data, status);
    }
  }

  explicit StreamBarrier(Task& for_task) : principal(for_task) {
    const Call& asked = principal.call();
    task = principal.team().make_task(
        std::make_unique<Call>(Call{.op = asked.op,
                                    .memory = MemoryKind::cuda,
                                    .group = asked.group,
                                    .root = asked.root,
                                    .signature = asked.signature,
                                    .init_number = asked.init_number,
                                    .domain = asked.domain,
                                    .timeout_seconds = asked.timeout_seconds,
                                    .callback = {finish, this}}));
  }

  Task& principal;
  std::unique_ptr<Task> task;
};

}  // namespace

Engine::Engine(CoreContext& context, const ucc_ee_params_t& params)
    : context_(context), params_(params) {
  if (params.ee_type != UCC_EE_CUDA_STREAM && params.ee_type != UCC_EE_CPU_THREAD) {
    fail(UCC_ERR_NOT_SUPPORTED, "an engine is a CUDA stream or a CPU thread, not type {}",
         static_cast<int>(params.ee_type));
  }
}

void Engine::post(Task& task) {
  if (params_.ee_type == UCC_EE_CUDA_STREAM) {
    if (only_synchronises(task.call().op) && !task.follows_stream()) {
      return start_stand_in(task);
    }
    order_on_stream(task);
  } else {
    const Context::Entered entered(context_);
    task.order_plainly();
    if (early_signals_ == 0) {
      task.status = UCC_INPROGRESS;
      held_.push_back(&task);
      return;
    }
    --early_signals_;
  }
  start(task);
}

void Engine::order_on_stream(Task& task, std::uint32_t earlier_posts) const {
  if (!task.follows_stream() && !task.call().moves_nothing) {
    fail(UCC_ERR_NOT_SUPPORTED, "{} cannot be ordered on a stream", task.describe());
  }
  context_.scheduler().await_start_on_stream(task, earlier_posts);
  if (task.call().moves_nothing && !context_.memory_components().empty()) {
    const Context::Entered entered(context_);
    if (context_.device_memory().copier_for(nullptr).is_capturing(params_.ee_context)) {
      note_capture_of_empty(task);
    }
  }
  task.order_on(params_.ee_context);
}

void Engine::start_stand_in(Task& task) {
  std::unique_ptr<StreamBarrier> stand_in;
  try {
    {
      const Context::Entered entered(context_);
      stand_in = std::make_unique<StreamBarrier>(task);
    }
    order_on_stream(*stand_in->task);
  } catch (...) {
    const Context::Entered entered(context_);
    stand_in.reset();
    throw;
  }
  Task* substitute = stand_in.release()->task.get();
  std::atomic_ref(task.status).store(UCC_INPROGRESS);
  context_.scheduler().post(*substitute);
  raise_event(&task);
}

void Engine::post_batch(std::span<Task* const> tasks) {
  require(params_.ee_type == UCC_EE_CUDA_STREAM, "a batch needs an engine on a CUDA stream");
  for (Task* task : tasks) {
    require(&task->team() == &tasks[0]->team(), "the requests of a batch are of different teams");
    require(std::count(tasks.begin(), tasks.end(), task) == 1, "a request is in the batch twice");
    order_on_stream(
        *task,
        std::count_if(tasks.begin(), std::ranges::find(tasks, task), [&](const Task* earlier) {
          return earlier->call().domain == task->call().domain && !is_local(earlier->call().op);
        }));
  }
  {
    const Context::Entered entered(context_);
    enqueue_by_transport(tasks);
  }
  for (Task* task : tasks) {
    context_.scheduler().post(*task);
  }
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

void Engine::start(Task& task) {
  ucc_coll_req_h request = &task;
  context_.scheduler().post(task);
  raise_event(request);
}

// The end of a request raises no event: PyTorch expects each event it takes to be its last post's.
void Engine::raise_event(ucc_coll_req_h request) {
  const Context::Entered entered(context_);
  events_.push_back({.ev_type = UCC_EVENT_COLLECTIVE_POST, .req = request});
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
